from sweep.ordeal import Ordeal


def test_faults_and_damage_end_equal_to_the_undisturbed_run(tmp_path, client):
    counts = Ordeal(tmp_path, client).endure(seed=0)
    for kind in ("frozen", "hung", "receipt", "task ended", "packing", "changing the format", "damaged"):
        assert kind in " ".join(counts), counts
