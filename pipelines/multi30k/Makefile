# Multi30k image captions (Elliott et al. 2016): any direction between en, de and fr.

SRC = en
TGT = de
VOCAB_SIZE = 8000
MODEL = transformer-small
MINUTES = 10
AVERAGE = 3
URL = https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw

pair = $1.$(SRC).gz $1.$(TGT).gz
files = $(foreach name,train val test_2016_flickr,$(call pair,$(name)))

prepare_arguments = translate --train $(call pair,$(data)/train) \
    --valid $(call pair,$(data)/val) --test $(call pair,$(data)/test_2016_flickr) \
    --langs $(SRC)-$(TGT)

include $(dir $(lastword $(MAKEFILE_LIST)))../translate.mk
