from usage_gateway.proxy.memory import Lease, MemoryBudget

MIB = 2**20


def test_large_bodies_leave_room_for_small_ones():
    budget = MemoryBudget(16 * MIB)
    large = [Lease(budget) for _ in range(8)]
    assert [lease.resize(2 * MIB) for lease in large] == [True] * 7 + [False]
    assert [Lease(budget).resize(MIB) for _ in range(3)] == [True, True, False]
    tiny = Lease(budget)
    assert tiny.resize(40_000)
    for lease in [*large, tiny]:
        lease.release()
    assert budget.used == 2 * MIB
