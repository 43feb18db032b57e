from . import ksos as ksos
from . import metrics as metrics
from .baselines.cqr import CQR as CQR
from .baselines.scaled import ConstantWidth as ConstantWidth
from .baselines.scaled import GPScaled as GPScaled
from .calipso import CaliPSo as CaliPSo
from .conformal.domain import ExtrapolationWarning as ExtrapolationWarning
from .conformal.guarantee import Guarantee as Guarantee
from .conformal.plans import CVPlus as CVPlus
from .conformal.plans import Split as Split
from .conformal.promise import computeRequiredRuns as computeRequiredRuns
from .conformal.suspects import SuspectRunsWarning as SuspectRunsWarning
from .ksos import KSoS as KSoS
from .ksos import ResidualKSoS as ResidualKSoS
from .means.fidelity import MultiFidelity as MultiFidelity
from .means.gp.process import GaussianProcess as GaussianProcess
from .plugin.algorithm import BandAlgorithm as BandAlgorithm
from .plugin.enrichment import Enrichment as Enrichment
from .plugin.result import BandResult as BandResult
from .plugin.result import load as load
from .plugin.validation import BandValidation as BandValidation
from .studies.propagation import Propagation as Propagation
from .validation.verdict import Verdict as Verdict

__version__: str
