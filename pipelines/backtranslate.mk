# `make backtranslate MONO=FILE`: a reverse model translates text in the target language, and its
# outputs become sources to train on beside the real pairs (Sennrich et al. 2016).

MONO ?=
REVERSE ?=
REVERSE_OPTIONS ?=

reverse-prepare_arguments = translate --train $(call artifact,prepare) $(real_splits) \
    --langs $(TGT)-$(SRC)
reverse-decode_arguments = $(or $(REVERSE),-) $(MONO) $(REVERSE_OPTIONS) -o $(WORK)/synthetic
mixed-prepare_arguments = translate --train $(call artifact,prepare) - $(real_splits) \
    --langs $(SRC)-$(TGT)
$(foreach role,reverse mixed,$(foreach stage,tokenize train average,\
    $(eval $(role)-$(stage)_arguments = $$($(stage)_arguments))))
mixed-decode_arguments = $(decode_arguments)
mixed-score_arguments = $(score_arguments)

reverse_training = $(if $(REVERSE),,$(addprefix reverse-,prepare tokenize train average))
$(call pipe,$(reverse_training) reverse-decode $(addprefix mixed-,$(stages)),prepare)
$(WORK)/reverse-decode.out: $(MONO) $(wildcard $(REVERSE:=/manifest.json))

ifneq ($(filter backtranslate reverse-decode mixed-%,$(MAKECMDGOALS)),)
$(if $(MONO),,$(error back-translation needs MONO=FILE, a file of text in the target language))
$(foreach file,$(MONO),$(if $(wildcard $(file)),,$(error $(file): no such file)))
endif

.PHONY: backtranslate
backtranslate: mixed-score
