"""Save wav2vec2-base-960h's log-probabilities on LJ Speech, for `ctc_speed.py` to search.

python benchmarks/ctc_outputs.py LJSpeech-1.1 outputs.npz
"""

import sys
from pathlib import Path

import numpy as np
import soundfile
import torch
import torchaudio
from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor

NAME = "facebook/wav2vec2-base-960h"


def main(corpus: Path, output: Path) -> None:
    processor = Wav2Vec2Processor.from_pretrained(NAME)
    model = Wav2Vec2ForCTC.from_pretrained(NAME).eval()
    ids = list(range(model.config.vocab_size))
    saved = {"labels": np.array(processor.tokenizer.convert_ids_to_tokens(ids))}
    for path in sorted((corpus / "wavs").iterdir()):
        samples, rate = soundfile.read(path, dtype="float32")
        wave = torchaudio.functional.resample(torch.from_numpy(samples), rate, 16000)
        inputs = processor(wave.numpy(), sampling_rate=16000, return_tensors="pt")
        with torch.inference_mode():
            saved[path.stem] = model(inputs.input_values).logits[0].log_softmax(-1).numpy()
    np.savez(output, **saved)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
