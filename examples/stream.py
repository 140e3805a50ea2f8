"""Transcribe a microphone, or any 16-bit mono samples at 16 kHz on stdin, through `s2s serve`.

    arecord -q -t raw -f S16_LE -r 16000 | python examples/stream.py localhost:8001 NAME
    ffmpeg -i talk.mp3 -f s16le -ac 1 -ar 16000 - | python examples/stream.py localhost:8001 NAME

The text so far goes to stderr. The final text goes to stdout, at the end or on Ctrl-C.
"""

import secrets
import sys
from contextlib import suppress

import numpy as np
import tritonclient.grpc as triton

url, model = sys.argv[1:]
client, sequence, errors = triton.InferenceServerClient(url), secrets.token_hex(8), []
size = min(client.get_model_metadata(model).inputs[0].shape[1], 4000)


def show(result, error):
    if error:
        errors.append(str(error))
        return
    text, final = result.as_numpy("TEXT")[0, 0].decode(), result.get_response().id == "last"
    print("\r\033[K" + ("" if final else text[-79:]), end="", file=sys.stderr, flush=True)
    if final:
        print(text)


def send(pcm, start=False, end=False):
    samples = np.frombuffer(pcm, "<i2", len(pcm) // 2).astype(np.float32)[None]
    data = triton.InferInput("WAV_DATA", samples.shape, "FP32").set_data_from_numpy(samples)
    count = triton.InferInput("WAV_DATA_DIM", [1, 1], "INT32")
    count.set_data_from_numpy(np.array([[samples.size]], np.int32))
    client.async_stream_infer(
        model, [data, count], outputs=[triton.InferRequestedOutput("TEXT")],
        request_id="last" * end, sequence_id=sequence, sequence_start=start, sequence_end=end,
        parameters={"sample_rate": 16_000},
    )  # fmt: skip


client.start_stream(show)
send(sys.stdin.buffer.read(2 * size), start=True)
with suppress(KeyboardInterrupt):
    while not errors and (pcm := sys.stdin.buffer.read(2 * size)):
        send(pcm)
send(b"", end=True)
client.stop_stream()
sys.exit(errors[0] if errors else 0)
