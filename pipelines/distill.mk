# `make distill`: a small student learns from the teacher's translations of the training sources
# (Kim and Rush 2016). It is validated and tested on the real references.

TEACHER ?=
TEACHER_OPTIONS ?=
STUDENT ?= transformer-student
STUDENT_VOCAB_SIZE ?=
STUDENT_MINUTES ?= $(MINUTES)
STUDENT_OPTIONS ?= $(TRAIN_OPTIONS)

teacher = $(or $(TEACHER),$(call artifact,average))

teacher-decode_arguments = $(teacher) --data $(call artifact,prepare) --split train \
    $(TEACHER_OPTIONS)
student-prepare_arguments = translate --train - $(real_splits)
student-tokenize_arguments = \
    $(if $(STUDENT_VOCAB_SIZE),--vocab-size $(STUDENT_VOCAB_SIZE),--like $(teacher))
student-train_arguments = --model $(STUDENT) \
    $(if $(STUDENT_MINUTES),--max-minutes $(STUDENT_MINUTES)) $(STUDENT_OPTIONS)
student-average_arguments = $(average_arguments)
student-decode_arguments = $(decode_arguments)
student-score_arguments = $(score_arguments)

$(call pipe,teacher-decode $(addprefix student-,$(stages)),$(if $(TEACHER),prepare,average))
$(WORK)/teacher-decode.out: $(wildcard $(TEACHER:=/manifest.json))

.PHONY: distill
distill: student-score
