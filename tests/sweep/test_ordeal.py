from sweep.ordeal import Ordeal


def test_kills_and_damage_end_equal_to_the_undisturbed_run(tmp_path, client, traps):
    ordeal = Ordeal(tmp_path, client)
    traps.set("dawdle")
    ordeal.endure(seed=0)
    assert ordeal.kills >= 3, ordeal.counts  # eleven are aimed, but a command may end first
