# The Free Spoken Digit Dataset. Officially, each speaker's takes 0 to 4 of each digit are the test.
# With LEAVE_OUT, the test is all that one speaker said, and training never hears that voice.

LEAVE_OUT =
MINUTES = 5
URL = https://github.com/Jakobovski/free-spoken-digit-dataset/archive

recipe := $(dir $(lastword $(MAKEFILE_LIST)))
files = $(call stored,v1.0.9.tar.gz fsdd.tar)
# Make goes by dates alone, so each DATA and each split has a table of its own.
inputs = $(WORK)/table-$(firstword $(shell echo $(abspath $(data)) $(LEAVE_OUT) | cksum))/fsdd.csv
prepare_arguments = classify --train $(inputs) --audio $(downloads)
kept = last

include $(recipe)../audio.mk

$(inputs): $(downloads) $(recipe)table.awk
	@mkdir -p $(@D)
	@set -o pipefail; tar -tf $< | LC_ALL=C sort \
	    | awk -v left_out=$(call quoted,$(LEAVE_OUT)) -f $(recipe)table.awk > $@.partial
	@mv $@.partial $@
