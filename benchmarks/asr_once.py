"""The sides of asr_speed.py. Each has a process of its own, and turns paths into texts."""

import functools
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

RATE = 16_000


@functools.lru_cache(1)
def _our_model(name, precision, threads):
    import s2s

    return s2s.load(f"hf:{name}", precision=precision, device="cpu", threads=threads)


def ours(paths, model, precision, threads, **options):
    return _our_model(model, precision, threads).decode(paths, **options)


@functools.cache
def _whisper(folder, workers, threads):
    import av
    from faster_whisper import WhisperModel

    # faster-whisper 1.2.1 passes an argument that PyAV has since dropped.
    av.open = lambda *arguments, metadata_errors=None, _open=av.open, **more: _open(
        *arguments, **more
    )
    return WhisperModel(
        folder, "cpu", compute_type="int8", cpu_threads=threads, num_workers=workers
    )


def faster_whisper(paths, model, workers, threads, batch, timestamps):
    """Greedy, and with no second try at a higher temperature."""
    from faster_whisper import BatchedInferencePipeline, decode_audio

    whisper = _whisper(model, workers, threads)
    options = {"language": "en", "beam_size": 1, "temperature": 0.0}
    options |= {"without_timestamps": not timestamps, "condition_on_previous_text": False}

    def transcribe(audio, **more):
        if not batch:
            return whisper.transcribe(audio, **options)[0]
        pipeline = BatchedInferencePipeline(whisper)
        return pipeline.transcribe(audio, batch_size=batch, **options, **more)[0]

    def together(group):
        """The pipeline batches only the parts of one recording, so clips are made into one."""
        if len(group) == 1:
            return ["".join(segment.text for segment in transcribe(group[0]))]
        clips, texts = [decode_audio(path) for path in group], [""] * len(group)
        ends = np.cumsum([len(clip) for clip in clips]) / RATE
        parts = [{"start": a, "end": b} for a, b in zip([0, *ends[:-1]], ends, strict=True)]
        for segment in transcribe(np.concatenate(clips), clip_timestamps=parts):
            texts[ends[:-1].searchsorted(segment.start + 0.01)] += segment.text
        return texts

    size = min(batch or 1, -(-len(paths) // workers))
    with ThreadPoolExecutor(workers) as pool:
        groups = pool.map(together, [paths[i : i + size] for i in range(0, len(paths), size)])
        return [text for group in groups for text in group]


@functools.cache
def _wav2vec2(name, dtype):
    from transformers import AutoModelForCTC, AutoProcessor, logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    return AutoModelForCTC.from_pretrained(name, dtype=dtype), AutoProcessor.from_pretrained(name)


def transformers(paths, model, dtype, workers, threads, batch):
    import soundfile
    import torch
    from torchaudio.functional import resample

    network, processor = _wav2vec2(model, dtype)

    def read(path):
        samples, rate = soundfile.read(path, dtype="float32")
        return resample(torch.from_numpy(samples), rate, RATE).numpy()

    @torch.inference_mode()
    def together(group):
        torch.set_num_threads(threads)
        clips = [read(path) for path in group]
        inputs = processor(clips, sampling_rate=RATE, padding=True, return_tensors="pt")
        return processor.batch_decode(network(**inputs.to(network.dtype)).logits.argmax(-1))

    order = sorted(paths, key=lambda path: -soundfile.info(path).duration)
    with ThreadPoolExecutor(workers) as pool:
        groups = pool.map(together, [order[i : i + batch] for i in range(0, len(order), batch)])
        texts = dict(zip(order, (text for group in groups for text in group), strict=True))
    return [texts[path] for path in paths]


def measure(side, paths, settings):
    """The texts, the seconds on the clock, and those of all the cores."""
    started, used = time.perf_counter(), time.process_time()
    texts = side(paths, **settings)
    return texts, time.perf_counter() - started, time.process_time() - used
