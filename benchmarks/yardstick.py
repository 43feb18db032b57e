from . import peers
from .harness import options, run_cells
from .problems import DETERMINISTIC, NOISY, sample

LEVEL = 0.9
def peer_cell(name, runs, seed, peer, data):
    draw = sample(name, runs, seed, data)
    return peers.cqr_bands(draw, LEVEL, seed) if peer == "CQR" else peers.gp_bands(peer, draw, LEVEL, seed)

if __name__ == "__main__":
    a = options("")
    for group in (["scikit-learn","OpenTURNS"],["SMT"]):
        run_cells(peer_cell, [(n,r,s,p,a.data) for s in range(5) for n in DETERMINISTIC for r in (40,80,200) for p in group], "peers", a.jobs)
    run_cells(peer_cell, [(n,300,s,p,a.data) for s in range(5) for n in NOISY for p in [*peers.GPS,"CQR"]], "peers", a.jobs)
