# LJ Speech (Ito and Johnson 2017): 24 hours of one reader, prepared straight from its tar.
# `make` scores the voice by distortion and by a recogniser's errors, with Griffin-Lim.
# `make vocoded` trains a vocoder too, and scores the voice again with that.

MINUTES = 600
VOCODER = vocoder-small
VOCODER_MINUTES = 600
VOCODER_OPTIONS =
RECOGNIZER = hf:openai/whisper-base
RECOGNIZER_OPTIONS = $(if $(findstring whisper,$(RECOGNIZER)),--language en)
URL = https://data.keithito.com/data/speech

files = $(call stored,LJSpeech-1.1.tar.bz2 LJSpeech-1.1.tar LJSpeech-1.1)
prepare_arguments = tts --train $(downloads)

heard-decode_arguments = $(RECOGNIZER) --data - $(RECOGNIZER_OPTIONS)
vocoder-train_arguments = --model $(VOCODER) \
    $(if $(VOCODER_MINUTES),--max-minutes $(VOCODER_MINUTES)) $(VOCODER_OPTIONS)
vocoded-decode_arguments = $(decode_arguments) --vocoder $(call artifact,vocoder-train)
vocoded-score_arguments = $(score_arguments)
vocoded-heard-decode_arguments = $(heard-decode_arguments)

include $(dir $(lastword $(MAKEFILE_LIST)))../audio.mk

$(call pipe,heard-decode heard-score,decode)
$(call pipe,vocoder-train,tokenize)
$(call pipe,vocoded-decode vocoded-score,average)
$(call pipe,vocoded-heard-decode vocoded-heard-score,vocoded-decode)
$(WORK)/vocoded-decode.out: $(WORK)/vocoder-train.out

.PHONY: vocoded
all: heard-score
vocoded: vocoded-score vocoded-heard-score
