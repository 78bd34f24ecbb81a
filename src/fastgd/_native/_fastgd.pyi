from .epochs import *
from .history import *
from .lasso import *
from .machine import *
from .matrices import *
from .passes import *
from .steps import *
from .vectors import *
