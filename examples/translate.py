"""The whole pipe from Python: python examples/translate.py train.en train.de [MINUTES]"""

import logging
import sys

import s2s

logging.basicConfig(format="%(message)s")
logging.getLogger("s2s").setLevel(logging.INFO)

source, target, *minutes = sys.argv[1:]
dataset = s2s.tokenize(s2s.prepare("translate", train=[source, target]))
run = s2s.train(dataset, max_minutes=float(minutes[0]) if minutes else 10)
model = s2s.average(run)
[report] = s2s.score(s2s.decode(model, split="test"))

print(f"BLEU {report['bleu']:.1f}")
print(s2s.load(model).decode("Two dogs play in the snow."))
