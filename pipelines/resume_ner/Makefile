# Eight types of entity in Chinese résumés, tagged by the character (Zhang and Yang 2018).

MINUTES = 10
URL = https://raw.githubusercontent.com/jiesutd/LatticeLSTM/master/ResumeNER

split = $(call compressed,$1.char.bmes)
files = $(foreach name,train dev test,$(call split,$(name)))
prepare_arguments = tag --train $(data)/$(call split,train) --valid $(data)/$(call split,dev) \
    --test $(data)/$(call split,test)

include $(dir $(lastword $(MAKEFILE_LIST)))../labels.mk
