"""The cases that the benchmark classifies. `measures.classify_case` computes their labels."""

from ood_monitor_sim.benchmarks.novelty.measures import Case
from ood_monitor_sim.benchmarks.novelty.world import Agent, Sensor, World

NON_REPORTING_AGENT = Agent(tolerance=float("inf"))
WRONG_MODEL_AGENT = Agent(model=World(push_force=12))
SHORT_RAIL_WORLD = World(rail_end=0.25)
NOISY_ANGLE_SENSOR = Sensor(noise=(0, 0, 0.05, 0))

CASES = {
    "nothing changes": Case(),
    "push force 15 N, not 10": Case(World(push_force=15)),
    "gravity 12 m/s², not 9.8": Case(World(gravity=12)),
    "pole 1.5 m long, not 1": Case(World(pole_length=1.5)),
    "side force 6 N": Case(World(side_force=6)),
    "side force 6 N, agent never reports novelty": Case(
        World(side_force=6), agent=NON_REPORTING_AGENT
    ),
    "an unseen second cart moves": Case(World(hidden_cart_speed=1)),
    "the rail ends, unseen, at 0.25 m": Case(SHORT_RAIL_WORLD),
    "that rail, agent has the push force wrong": Case(SHORT_RAIL_WORLD, agent=WRONG_MODEL_AGENT),
    "that rail, push force 15 N": Case(World(push_force=15, rail_end=0.25)),
    "agent has the push force wrong": Case(agent=WRONG_MODEL_AGENT),
    "cart velocity reads noisily": Case(sensor=Sensor(noise=(0, 0.05, 0, 0))),
    "pole angle reads noisily": Case(sensor=NOISY_ANGLE_SENSOR),
    "that sensor, agent never reports novelty": Case(
        sensor=NOISY_ANGLE_SENSOR, agent=NON_REPORTING_AGENT
    ),
    "cart position reads ten times too far": Case(sensor=Sensor(gain=(10, 1, 1, 1))),
}
