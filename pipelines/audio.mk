# What the recipes for audio share. A recipe sets what rules.mk asks for, MINUTES and
# prepare_arguments, then includes this file.

MODEL =
AVERAGE = 3
TOKENIZE_OPTIONS =
TRAIN_OPTIONS =
DECODE_OPTIONS =
SCORE_OPTIONS =

tokenize_arguments = $(TOKENIZE_OPTIONS)
train_arguments = $(if $(MODEL),--model $(MODEL)) $(if $(MINUTES),--max-minutes $(MINUTES)) \
    $(TRAIN_OPTIONS)
# A valid split of a few minutes ranks checkpoints poorly, so its recipe sets `kept = last`.
average_arguments = --$(or $(kept),best) $(AVERAGE)
decode_arguments = --split test $(DECODE_OPTIONS)
score_arguments = $(SCORE_OPTIONS)

include $(dir $(lastword $(MAKEFILE_LIST)))rules.mk
