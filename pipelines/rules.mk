# The rules that every recipe shares. A recipe sets these, then includes this file:
#
#   STAGE_arguments   the arguments of `s2s STAGE`, for each stage that has any
#   files             the names of the corpus's files, found in $(data)
#   URL               the folders to download them from when DATA is not given, tried in turn
#   FILE_urls         one file's own addresses, for when URL is empty
#   inputs            what the first stage reads, if the recipe makes that from the files
#   stages            the pipe, if it is not the usual one
#
# $(WORK)/STAGE.out keeps what a stage printed, and is the next one's stdin. Artifacts are named by
# their identity, so no change of settings overwrites one. A stage named ROLE-STAGE, such as
# student-train, also runs `s2s STAGE`, with its own arguments.

SHELL := bash
MAKEFLAGS += --no-builtin-rules
.DEFAULT_GOAL := all

pipelines := $(dir $(lastword $(MAKEFILE_LIST)))
S2S := $(pipelines)../bin/s2s
WORK = work
DATA =
CHECKSUMS = $(dir $(firstword $(MAKEFILE_LIST)))checksums
export S2S_WORK ?= $(abspath $(WORK))/artifacts

stages ?= prepare tokenize train average decode score
data = $(or $(DATA),$(WORK)/data)
downloads = $(addprefix $(data)/,$(files))
inputs ?= $(downloads)

# The first of the names $1 that DATA holds, or else the first of them.
stored = $(firstword $(if $(DATA),$(notdir $(wildcard $(addprefix $(DATA)/,$1)))) $1)
# In DATA, the file $1 may be compressed.
compressed = $(call stored,$1 $(addprefix $1,.gz .xz .bz2))

quoted = '$(subst ','\'',$1)'
verb = $(lastword $(subst -, ,$1))
command = $(strip $(call verb,$1) $($1_arguments))
# An earlier stage's artifact, for the arguments of a later one.
artifact = "`cat $(WORK)/$1.out`"

# `outdated` if the stage last ran with other arguments, or the artifact that it printed is gone.
outdated = $(shell \
    [ "$$(cat $(WORK)/$1.command 2>/dev/null)" = $(call quoted,$(call command,$1)) ] && \
    { [ $(call verb,$1) = score ] || \
        [ -e "$$(cat $(WORK)/$1.out 2>/dev/null)/manifest.json" ]; } || \
    echo outdated)

# $1 is the stage and $2 the one before it. The command is recorded last, as the mark of success.
define stage_rule
.PHONY: $1
$1: $(WORK)/$1.out
$(WORK)/$1.out: $(if $2,$(WORK)/$2.out,$(inputs)) $(call outdated,$1)
	@mkdir -p $(WORK) && rm -f $(WORK)/$1.command
	@echo s2s $$(call quoted,$$(call command,$1))
	@set -o pipefail; $$(S2S) $$(call command,$1) < $(if $2,$$<,/dev/null) | tee $$@
	@printf '%s\n' $$(call quoted,$$(call command,$1)) > $(WORK)/$1.command
endef

# Defines the stages $1, each reading the one before it. The first reads the stage $2, if any.
pipe = $(eval previous := $2)$(foreach stage,$1,\
    $(eval $(call stage_rule,$(stage),$(previous)))$(eval previous := $(stage)))

$(call pipe,$(stages))

.PHONY: all download outdated
all: $(lastword $(stages))
download: $(downloads)

$(downloads):
ifeq ($(DATA),)
	@bash $(pipelines)download.sh $@ $(CHECKSUMS) \
	    $(foreach url,$(or $(URL:=/$(@F)),$($(@F)_urls)),$(call quoted,$(url)))
else
	@test -e $@ || { echo "$@: no such file; DATA is a folder with $(files)" >&2; exit 2; }
endif
