//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sandpit/sandpit/internal/fleet/protocol"
)

const (
	// idleFor has five heartbeats of each worker, and one of each of a gateway's frequent sweeps.
	idleFor = 10 * time.Second
	// For busyFor, each of the callers launches one MicroVM after another.
	busyFor, callers = 15 * time.Second, 32
)

// figures has a row for each measure, and a column for each step.
type figures struct {
	names  []string
	values results
}

func (f *figures) add(name string, value float64) {
	if f.values[name] == nil {
		f.names = append(f.names, name)
	}
	f.values.add(name, value)
}

func (f *figures) print(title string) error {
	table := newTable(title)
	for _, name := range f.names {
		fmt.Fprint(table, name)
		for _, value := range f.values[name] {
			decimals := 2
			if value >= 100 || value == float64(int(value)) {
				decimals = 0
			}
			fmt.Fprintf(table, "\t%.*f", decimals, value)
		}
		fmt.Fprintln(table)
	}
	return table.Flush()
}

// fleetScale measures how one gateway and its database grow with the fleet.
func (s settings) fleetScale(ctx context.Context, undo *cleanup) (err error) {
	f, err := s.openFleet(undo)
	if f == nil {
		return err
	}
	sim, err := s.startSimulation(ctx, undo, f)
	if err != nil {
		return err
	}
	found := &figures{values: results{}}
	defer func() {
		err = errors.Join(err, found.print("One gateway and PostgreSQL, with simulated workers on the same cores"))
	}()
	for _, nodes := range s.nodes {
		fmt.Printf("Filling %d workers.\n", nodes)
		if err := sim.grow(ctx, nodes); err != nil {
			return err
		}
		found.add("workers", float64(nodes))
		found.add("live MicroVMs", float64(sim.held()))
		if err := sim.measure(ctx, found, s.rounds); err != nil {
			return err
		}
	}
	return nil
}

func (sim *simulation) measure(ctx context.Context, found *figures, rounds int) error {
	// This is what autovacuum would have done while the rows came, and must not count as idling.
	if err := errors.Join(sim.query(ctx, "VACUUM ANALYZE"), sim.query(ctx, "CHECKPOINT")); err != nil {
		return err
	}
	var bytesPerRow float64
	if err := sim.query(ctx, "SELECT pg_total_relation_size('microvms') / count(*) FROM microvms", &bytesPerRow); err != nil {
		return err
	}
	found.add("bytes of a row, with its indexes", bytesPerRow)
	idle := sim.measureIdle(found)
	if err := sim.measureCalls(ctx, found, rounds); err != nil {
		return err
	}
	if err := sim.measureLives(ctx, found, idle); err != nil {
		return err
	}
	return sim.measureLoss(ctx, found)
}

// cpuUse is what the gateway and PostgreSQL have used over some time.
type cpuUse struct{ gateway, database, over time.Duration }

func (sim *simulation) cpuDuring(run func()) cpuUse {
	gatewayBefore, databaseBefore := sim.cpuTimes()
	began := time.Now()
	run()
	over := time.Since(began)
	gateway, database := sim.cpuTimes()
	return cpuUse{gateway - gatewayBefore, database - databaseBefore, over}
}

// millisEach leaves out what would have been used anyway.
func (u cpuUse) millisEach(count int64, idle cpuUse) (gateway, database float64) {
	each := func(used, anyway time.Duration) float64 {
		return 1000 * (used.Seconds() - anyway.Seconds()*u.over.Seconds()/idle.over.Seconds()) / float64(count)
	}
	return each(u.gateway, idle.gateway), each(u.database, idle.database)
}

func (sim *simulation) measureIdle(found *figures) cpuUse {
	time.Sleep(protocol.HeartbeatInterval) // until every worker has connected
	idle, server := sim.cpuDuring(func() { time.Sleep(idleFor) }), processesNaming(sim.dataDir)
	found.add("idle: the gateway, % of a core", 100*idle.gateway.Seconds()/idle.over.Seconds())
	found.add("idle: PostgreSQL, % of a core", 100*idle.database.Seconds()/idle.over.Seconds())
	found.add("idle: the gateway, MiB", sim.gatewayProcess().memoryMiB())
	found.add("idle: PostgreSQL, MiB", server.memoryMiB()+server.sharedMiB())
	return idle
}

// measureLives counts a life as a launch, a token, one request and a termination, with the worker's reports and logs.
func (sim *simulation) measureLives(ctx context.Context, found *figures, idle cpuUse) (err error) {
	var lives atomic.Int64
	var firstLSN string
	if err := sim.query(ctx, "SELECT pg_current_wal_lsn()::text", &firstLSN); err != nil {
		return err
	}
	before, began := sim.held(), time.Now()
	used := sim.cpuDuring(func() {
		err = together(callers, func(int) error {
			for ; time.Since(began) < busyFor; lives.Add(1) {
				vm, _, err := sim.image.launch(ctx, "/")
				if err == nil {
					err = vm.Terminate(ctx)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
		if err == nil {
			err = until(ctx, "the MicroVMs have ended", func() (bool, error) { return sim.held() <= before, nil })
		}
	})
	var walBytes float64
	if err := errors.Join(err, sim.query(ctx, fmt.Sprintf("SELECT pg_current_wal_lsn() - '%s'", firstLSN), &walBytes)); err != nil {
		return err
	}
	gateway, database := used.millisEach(lives.Load(), idle)
	found.add("lives a second", float64(lives.Load())/used.over.Seconds())
	found.add("a life: the gateway, ms of CPU", gateway)
	found.add("a life: PostgreSQL, ms of CPU", database)
	found.add("a life: KiB of WAL", walBytes/1024/float64(lives.Load()))
	found.add("after them: the gateway, MiB", sim.gatewayProcess().memoryMiB())
	return nil
}

// measureLoss ends a worker. The next step takes another in its place.
func (sim *simulation) measureLoss(ctx context.Context, found *figures) error {
	lost := sim.workers[0]
	sim.workers = sim.workers[1:]
	lost.Close()
	began := time.Now()
	var firstEnded time.Time
	err := until(ctx, "a lost worker's MicroVMs have ended", func() (bool, error) {
		var left int
		err := sim.query(ctx, fmt.Sprintf("SELECT count(*) FROM microvms WHERE worker = '%s'", lost.ID), &left)
		if left == lost.Count() {
			firstEnded = time.Now() // at the earliest
		}
		return left == 0, err
	})
	found.add(fmt.Sprintf("a lost worker's MicroVMs have ended, s, with --lost-after %s", lostAfter), time.Since(began).Seconds())
	found.add("of which, from the first to the last, s", time.Since(firstEnded).Seconds())
	return err
}
