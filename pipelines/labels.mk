# What the recipes for labelled text share. A recipe sets what rules.mk asks for, MINUTES and
# prepare_arguments, then includes this file.

MODEL =
PRETRAINED =
TOKENIZE_OPTIONS =
TRAIN_OPTIONS =
DECODE_OPTIONS =
SCORE_OPTIONS =

stages = prepare tokenize train decode score
tokenize_arguments = $(if $(PRETRAINED),--like $(PRETRAINED)) $(TOKENIZE_OPTIONS)
train_arguments = $(addprefix --model ,$(or $(PRETRAINED),$(MODEL))) \
    $(if $(MINUTES),--max-minutes $(MINUTES)) $(TRAIN_OPTIONS)
decode_arguments = --split test $(DECODE_OPTIONS)
score_arguments = $(SCORE_OPTIONS)

$(if $(and $(MODEL),$(PRETRAINED)),$(error give MODEL or PRETRAINED, not both))

include $(dir $(lastword $(MAKEFILE_LIST)))rules.mk
