from sweep.ordeal import Ordeal


def test_faults_and_damage_end_equal_to_the_undisturbed_run(tmp_path, client, traps):
    ordeal = Ordeal(tmp_path, traps.folder, client)
    ordeal.endure(seed=0)
    landed = " ".join(+ordeal.counts)
    for kind in ("frozen", "hung", "receipt", "task ended", "packing", "changing the format", "damaged"):
        assert kind in landed, ordeal.counts
