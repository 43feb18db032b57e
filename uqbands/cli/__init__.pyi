from . import files as files
from . import points as points
from . import predictions as predictions
from . import runs as runs
from . import study_tables as study_tables
from . import texts as texts
from . import typed as typed
from .app import main as main
