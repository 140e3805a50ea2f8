# What the recipes for translation share. A recipe sets what rules.mk asks for, SRC, TGT,
# VOCAB_SIZE, MODEL, MINUTES, AVERAGE and prepare_arguments, then includes this file.

BEAM =
TRAIN_OPTIONS =
DECODE_OPTIONS =
SCORE_OPTIONS =

tokenize_arguments = --vocab-size $(VOCAB_SIZE)
train_arguments = --model $(MODEL) $(if $(MINUTES),--max-minutes $(MINUTES)) $(TRAIN_OPTIONS)
average_arguments = --best $(AVERAGE)
decode_arguments = --split test $(if $(BEAM),--beam $(BEAM)) $(DECODE_OPTIONS)
score_arguments = $(SCORE_OPTIONS)
real_splits = --valid $(call artifact,prepare) --test $(call artifact,prepare)

include $(dir $(lastword $(MAKEFILE_LIST)))rules.mk
include $(pipelines)distill.mk $(pipelines)backtranslate.mk
