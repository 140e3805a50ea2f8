# audio.mk, and then decoding with an n-gram model of the training transcripts. `make tuned` first
# fits the search's two weights to the valid split.

ORDER = 3
LM_OPTIONS =

ngram = $(call artifact,ngram-train)
ngram-prepare_arguments = lm --train $(call artifact,prepare) --held-out 0
ngram-train_arguments = --model ngram --set model.order=$(ORDER)
lm-decode_arguments = $(decode_arguments) --lm $(ngram) $(LM_OPTIONS)
lm-score_arguments = $(score_arguments)
tune_arguments = --lm $(ngram) $(LM_OPTIONS)
tuned-decode_arguments = --data $(call artifact,tokenize) $(decode_arguments)
tuned-score_arguments = $(score_arguments)

include $(dir $(lastword $(MAKEFILE_LIST)))audio.mk

$(call pipe,ngram-prepare ngram-train,prepare)
$(call pipe,lm-decode lm-score,average)
$(call pipe,tune tuned-decode tuned-score,average)
$(WORK)/lm-decode.out $(WORK)/tune.out: $(WORK)/ngram-train.out

.PHONY: tuned
all: lm-score
tuned: tuned-score
