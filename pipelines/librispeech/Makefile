# LibriSpeech (Panayotov et al. 2015): read English. Each part is prepared straight from its tar.

TRAIN = train-clean-100
VALID = dev-clean
TEST = test-clean
MINUTES =
URL = https://www.openslr.org/resources/12

parts = $(foreach part,$1,$(call stored,$(part).tar.gz $(part).tar $(part)))
given = $(if $2,--$1 $(addprefix $(data)/,$(call parts,$2)))
files = $(sort $(call parts,$(TRAIN) $(VALID) $(TEST)))
prepare_arguments = asr $(call given,train,$(TRAIN)) $(call given,valid,$(VALID)) \
    $(call given,test,$(TEST))

include $(dir $(lastword $(MAKEFILE_LIST)))../asr.mk
