//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/fleet/database"
	"github.com/sandpit/sandpit/internal/fleet/identity"
	"github.com/sandpit/sandpit/internal/fleet/rows"
	"github.com/sandpit/sandpit/internal/testkit/fleet"
	"github.com/sandpit/sandpit/internal/testkit/simworker"
	"github.com/sandpit/sandpit/internal/util/bounded"
)

const (
	// Each worker has perNode MicroVMs, of which perUser share a label.
	perNode, perUser = 300, 10
	perInsert        = 200
	lostAfter        = 10 * time.Second
)

// simulation is one real gateway and database, with simulated workers. All of its MicroVMs have one image and one owner.
type simulation struct {
	gateway *fleet.Member
	front   front
	image   image
	db      *database.DB
	// dataDir is PostgreSQL's.
	dataDir string

	joining simworker.Options
	workers []*simworker.Worker
	// model is the row of a real launch, and stored counts its copies.
	model  rows.Row
	stored int
}

func (s settings) startSimulation(ctx context.Context, undo *cleanup, f *fleet.Fleet) (_ *simulation, err error) {
	sim := &simulation{}
	token, err := os.ReadFile(f.JoinToken)
	if err != nil {
		return nil, err
	}
	// Any secret will do for /metrics.
	if sim.gateway, sim.front, err = startGateway(ctx, f, "--lost-after", lostAfter.String(), "--metrics-token-file", f.JoinToken); err != nil {
		return nil, err
	}
	if sim.db, err = database.Open(ctx, f.Database.URL, slog.New(slog.DiscardHandler)); err != nil {
		return nil, err
	}
	undo.later(func() error {
		for _, w := range sim.workers {
			w.Close()
		}
		sim.db.Close()
		return nil
	})
	roots, err := identity.LoadRoots(f.CACert)
	sim.joining = simworker.Options{Gateway: sim.gateway.FleetListen, Roots: roots, Token: string(token), CPUFeatures: cpuFeatures()}
	if err := errors.Join(err, sim.query(ctx, "SHOW data_directory", &sim.dataDir)); err != nil {
		return nil, err
	}
	project, err := s.newProject(undo, goApp, withHooks)
	if err != nil {
		return nil, err
	}
	if _, err := sim.addWorker(ctx); err != nil {
		return nil, err
	}
	if sim.image, err = sim.front.deploy(ctx, project); err != nil {
		return nil, err
	}
	return sim, sim.takeModel(ctx)
}

// cpuFeatures are about as many as a server's processor has.
func cpuFeatures() (features []string) {
	for i := range 100 {
		features = append(features, fmt.Sprintf("flag%03d", i))
	}
	return features
}

func (sim *simulation) takeModel(ctx context.Context) error {
	vm, err := sim.image.server.Launch(ctx, client.Launch{Image: sim.image.name})
	if err != nil {
		return err
	}
	if sim.model, err = (rows.MicroVMs{DB: sim.db}).Get(ctx, vm.ID); err != nil {
		return err
	}
	return terminate(ctx, vm)
}

func (sim *simulation) addWorker(ctx context.Context) (*simworker.Worker, error) {
	w, err := simworker.Start(ctx, sim.joining)
	if err == nil {
		sim.workers = append(sim.workers, w)
	}
	return w, err
}

// grow adds workers, and fills each that is empty. It writes the rows itself, since as many launches would take minutes.
func (sim *simulation) grow(ctx context.Context, nodes int) error {
	for len(sim.workers) < nodes {
		if _, err := sim.addWorker(ctx); err != nil {
			return err
		}
	}
	empty := slices.DeleteFunc(slices.Clone(sim.workers), func(w *simworker.Worker) bool { return w.Count() > 0 })
	filling, ctx := errgroup.WithContext(ctx)
	filling.SetLimit(2)
	for some := range slices.Chunk(slices.Repeat(empty, perNode), perInsert) { // in turns, so that the newest are on them all
		held, err := sim.giveOneEach(some)
		if err != nil {
			return errors.Join(err, filling.Wait())
		}
		filling.Go(func() error { return rows.MicroVMs{DB: sim.db}.Insert(ctx, held...) })
	}
	return filling.Wait()
}

func (sim *simulation) giveOneEach(workers []*simworker.Worker) (held []rows.Row, _ error) {
	token := sim.model.Launch.ClientToken
	for _, w := range workers {
		row := sim.model
		row.ID, row.StartedAt, row.Worker, row.Status = "microvm-"+uuid.NewString(), time.Now(), "", engine.Status{State: engine.Pending}
		row.Launch.ClientToken = token[:strings.LastIndex(token, " ")+1] + uuid.NewString()
		row.Launch.Labels = map[string]string{"team": "red", "user": fmt.Sprint(sim.stored / perUser)}
		if err := errors.Join(row.Assign(w.ID), row.Apply(w.ID, w.Hold(row.Record, row.Epoch))); err != nil {
			return nil, err
		}
		held = append(held, row)
		sim.stored++
	}
	return held, nil
}

// held counts the MicroVMs that the workers have.
func (sim *simulation) held() (count int) {
	for _, w := range sim.workers {
		count += w.Count()
	}
	return count
}

// query reads one row. Without anything to read into, it only runs the statement.
func (sim *simulation) query(ctx context.Context, statement string, into ...any) error {
	return sim.db.Do(ctx, func(_ context.Context, pool *pgxpool.Pool) error { // a vacuum may take longer than a gateway's calls
		if len(into) > 0 {
			return pool.QueryRow(ctx, statement).Scan(into...)
		}
		_, err := pool.Exec(ctx, statement)
		return err
	})
}

func (sim *simulation) gatewayProcess() processes {
	return processOf(sim.gateway.Process().Cmd.Process.Pid)
}

// cpuTimes are those of the gateway and of PostgreSQL, whose processes come and go.
func (sim *simulation) cpuTimes() (gateway, database time.Duration) {
	server := processesNaming(sim.dataDir)
	return sim.gatewayProcess().cpuTime(), server.cpuTime() + server.reapedTime()
}

// until polls for up to a minute.
func until(ctx context.Context, what string, happened func() (bool, error)) error {
	ctx, cancel := context.WithTimeoutCause(ctx, time.Minute, errors.New("gave up waiting until "+what))
	defer cancel()
	for {
		if done, err := happened(); done || err != nil {
			return err
		}
		if !bounded.Sleep(ctx, 50*time.Millisecond) {
			return context.Cause(ctx)
		}
	}
}
