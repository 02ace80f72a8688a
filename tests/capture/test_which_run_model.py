"""Random programs of threads, pools, tasks, generators and nested runs, against a model in which the text decides."""

import asyncio
import contextlib
import contextvars
import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio.to_thread
import pytest
import uvloop

import snapshotstore

look = snapshotstore.tool(name="look")(lambda number: number)


def on_new_thread(work):
    results = []
    thread = threading.Thread(target=lambda: results.append(work()))
    thread.start()
    thread.join()
    return results[0]


def in_pool(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def in_pool_with_context(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(contextvars.copy_context().run, work).result()


CARRYING = (lambda work: work(), in_pool, in_pool_with_context, lambda work: on_new_thread(snapshotstore.carry(work)))


class Program:
    """Each part is told whose it is by the code around it, and notes that. The store must agree."""

    def __init__(self, store, seed):
        self.store, self.random, self.numbers = store, random.Random(seed), itertools.count()
        self.steps, self.parents = {}, {}

    def step(self, owner):
        number = next(self.numbers)
        if owner:
            self.steps[number] = owner
        look(number)

    def name(self, parent):
        self.parents[name := f"run-{next(self.numbers)}"] = parent
        return name

    def block(self, owner, depth):
        for _ in range(self.random.randint(1, 3)):
            self.step(owner)
            if depth:
                parts = (self.nested, self.managed, self.task, self.elsewhere, self.streams, self.late, self.loop)
                self.random.choice(parts)(owner, depth - 1)

    def nested(self, owner, depth):
        with self.store.run(name := self.name(owner)):
            self.block(name, depth)

    @contextlib.contextmanager
    def manager(self, name):
        with self.store.run(name):
            yield

    def managed(self, owner, depth):
        with self.manager(name := self.name(owner)):
            self.block(name, depth)

    def task(self, owner, depth):
        self.store.task(name := self.name(owner))(lambda: self.block(name, depth))()

    def elsewhere(self, owner, depth):
        self.random.choice(CARRYING)(lambda: self.block(owner, depth))

    def late(self, owner, depth):
        with self.store.run(self.name(owner)):
            work = snapshotstore.carry(lambda: self.block(owner, depth))
        on_new_thread(work)

    def stream(self, owner, depth):
        name = self.name(owner)

        def turns():
            for _ in range(2):
                self.block(name, depth)
                yield True

        def opening(manager):
            with manager(name):
                yield from turns()

        kinds = (lambda: opening(self.store.run), lambda: opening(self.manager), self.store.task(name)(turns))
        return self.random.choice(kinds)()

    def streams(self, owner, depth):
        streams = [self.stream(owner, depth // 2) for _ in range(2)]
        for turn in range(3):
            for stream in streams:
                advance = self.random.choice((*CARRYING, on_new_thread) if turn else CARRYING)
                advance(lambda: next(stream, None))  # noqa: B023
                self.step(owner)

    def loop(self, owner, depth):
        run = self.random.choice((asyncio.run, uvloop.run))
        work = lambda: run(self.coroutine(owner, depth + 1))  # noqa: E731
        work() if asyncio._get_running_loop() is None else in_pool(work)

    async def coroutine(self, owner, depth):
        self.step(owner)
        await asyncio.sleep(0)
        if depth:
            parts = (self.gathered, self.threaded, self.nested_async, self.async_streams, self.worker)
            await self.random.choice(parts)(owner, depth - 1)
        self.step(owner)

    async def gathered(self, owner, depth):
        given = asyncio.create_task(self.coroutine(owner, depth), context=contextvars.copy_context())
        await asyncio.gather(given, self.coroutine(owner, depth))

    async def threaded(self, owner, depth):
        await self.random.choice((asyncio.to_thread, anyio.to_thread.run_sync))(self.block, owner, depth)

    async def nested_async(self, owner, depth):
        async with self.store.run(name := self.name(owner)):
            await self.coroutine(name, depth)

    async def worker(self, owner, depth):
        async with self.store.run(self.name(owner)):
            task = asyncio.create_task(self.nested_async(owner, depth))  # it starts once this run has ended
        await task

    async def async_streams(self, owner, depth):
        async def stream(name):
            async with self.store.run(name):
                for _ in range(2):
                    await self.random.choice((self.gathered, self.threaded, self.coroutine))(name, depth // 2)
                    yield

        streams = [stream(self.name(owner)) for _ in range(2)]
        for _ in range(3):
            if self.random.random() < 0.5:
                await asyncio.gather(*(anext(each, None) for each in streams))
            else:
                for each in streams:
                    await anext(each, None)
            await asyncio.create_task(self.coroutine(owner, 0))


@pytest.mark.parametrize("seed", range(40))
def test_every_step_lands_in_the_run_that_the_text_says(store, seed):
    program = Program(store, seed)
    (program.loop if seed % 2 else program.block)(None, 3)
    runs = store.runs()
    names = {run.id: run.name for run in runs}
    assert {run.name: names.get(run.parent_id) for run in runs} == program.parents
    assert {step.result: run.name for run in runs for step in store.load(run.id).steps} == program.steps
    assert {(run.status, run.incomplete) for run in runs} <= {("success", False)}
    assert not snapshotstore.current_run().id
