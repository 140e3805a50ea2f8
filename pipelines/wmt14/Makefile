# WMT14 English-German (Bojar et al. 2014), either way: Europarl v7, Common Crawl and News
# Commentary v9 to train on, newstest2013 to validate, and the full newstest2014 to test.

SRC = en
TGT = de
VOCAB_SIZE = 32000
MODEL = transformer-base
MINUTES =
AVERAGE = 5
FILTER = yes
PYTHON ?= python3
URL =

ifneq ($(sort $(SRC) $(TGT)),de en)
$(error SRC and TGT are en and de, in either order)
endif

recipe := $(dir $(lastword $(MAKEFILE_LIST)))
files = de-en.tgz training-parallel-commoncrawl.tgz training-parallel-nc-v9.tgz dev.tgz test-full.tgz

# The publisher, then GluonNLP's mirror, which names a file by its SHA-1.
mirror = https://gluonnlp-numpy-data.s3-us-west-2.amazonaws.com/datasets/third_party_mirror
de-en.tgz_urls = http://www.statmt.org/europarl/v7/de-en.tgz \
    $(mirror)/de-en-53bb5408d22977c89284bd755717e6bbb5b12bc5.tgz
training-parallel-commoncrawl.tgz_urls = \
    http://www.statmt.org/wmt13/training-parallel-commoncrawl.tgz \
    $(mirror)/training-parallel-commoncrawl-1c0ad85f0ebaf1d543acb009607205f5dae6627d.tgz
training-parallel-nc-v9.tgz_urls = http://www.statmt.org/wmt14/training-parallel-nc-v9.tgz \
    $(mirror)/training-parallel-nc-v9-c7ae7f50cd45c2f3014d78ddba25a4a8a851e27a.tgz
dev.tgz_urls = http://data.statmt.org/wmt19/translation-task/dev.tgz \
    $(mirror)/dev-451ce2cae815c8392212ccb3f54f5dcddb9b2b9e.tgz
test-full.tgz_urls = https://statmt.org/wmt14/test-full.tgz

pair = $1.$(SRC) $1.$(TGT)
europarl = $(call pair,europarl-v7.de-en)
commoncrawl = $(call pair,commoncrawl.de-en)
commentary = $(call pair,training/news-commentary-v9.de-en)
valid = $(call pair,dev/newstest2013)
test = test-full/newstest2014-deen-src.$(SRC).sgm test-full/newstest2014-deen-ref.$(TGT).sgm

# Make goes by dates alone, so each DATA is unpacked into a folder of its own.
text = $(WORK)/text$(if $(DATA),-$(firstword $(shell echo $(abspath $(DATA)) | cksum)))
unpacked = $(addprefix $(text)/unpacked/,$1)
train_files = $(addprefix $(text)/$(if $(filter-out no,$(FILTER)),filtered,unpacked)/,\
    $(europarl) $(commoncrawl) $(commentary))
inputs = $(train_files) $(call unpacked,$(valid) $(test))

prepare_arguments = translate --train $(train_files) --valid $(call unpacked,$(valid)) \
    --test $(call unpacked,$(test)) --langs $(SRC)-$(TGT) --drop-duplicates --drop-overlap

include $(recipe)../translate.mk

$(call unpacked,$(europarl)): $(data)/de-en.tgz
$(call unpacked,$(commoncrawl)): $(data)/training-parallel-commoncrawl.tgz
$(call unpacked,$(commentary)): $(data)/training-parallel-nc-v9.tgz
$(call unpacked,$(valid)): $(data)/dev.tgz
$(call unpacked,$(test)): $(data)/test-full.tgz

# Through stdout, so that an archive never chooses where a file goes.
$(call unpacked,$(europarl) $(commoncrawl) $(commentary) $(valid) $(test)): $(call unpacked,%):
	@mkdir -p $(@D)
	tar -xzOf $< $* > $@.partial
	@mv $@.partial $@

$(text)/filtered/%.en $(text)/filtered/%.de: $(call unpacked,%.en %.de) $(recipe)filter.py
	@$(PYTHON) $(recipe)filter.py $(call unpacked,$*) $(text)/filtered/$*
