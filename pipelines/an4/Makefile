# CMU's AN4: 42 minutes of spelt names, numbers and commands, with its own test list.

MINUTES = 30

ifeq ($(DATA),)
$(error give DATA, a folder with an4_sphere.tar.gz or an4.tar)
endif

files = $(call stored,an4_sphere.tar.gz an4.tar an4)
prepare_arguments = asr --train $(downloads)
kept = last

include $(dir $(lastword $(MAKEFILE_LIST)))../asr.mk
