from state.store import ZoneStore


def test_no_entry_is_too_large_for_a_snapshot_however_many_answers_a_commit_has(tmp_path):
    store = ZoneStore(tmp_path, "z")
    store.rebuild("origin", [])
    store.load("origin")
    store.save_answers({f"{'t' * 255}/{n:0255}": b"answer" for n in range(5000)}, 0, 0.0, 1.0)
    assert max(len(value) for _, value in store.entries()) < 200_000
    store.close()


def test_other_users_cannot_open_a_state_folder(tmp_path):
    ZoneStore(tmp_path / "new", "z").close()
    assert (tmp_path / "new").stat().st_mode & 0o077 == 0
