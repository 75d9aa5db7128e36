# pip install huggingface-hub; make; ./similar "a question" "one answer" "another"
PYTHON ?= python3
CFLAGS ?= -std=c11 -O2 -Wall -Wextra

similar: similar.c minilm.o
	$(CC) $(CFLAGS) $^ -o $@ -lm -pthread

minilm.o: export_model.py
	$(PYTHON) $<
