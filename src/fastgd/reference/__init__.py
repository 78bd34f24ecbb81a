"""The same algorithms in plain NumPy: an oracle for tests and a baseline for benchmarks, never a fallback."""

from ..optimizers import Rows as Rows
from .optimizers import SGD as SGD
from .optimizers import Adagrad as Adagrad
from .optimizers import Adam as Adam
from .optimizers import AdamW as AdamW
from .optimizers import RMSprop as RMSprop
from .training import irls as irls
from .training import train as train
