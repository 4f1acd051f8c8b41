//go:build linux

// Command bench measures sandpit beside Docker and bare runsc, in one run.
// `make bench` runs it, and docs/performance.md explains its figures.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/sandpit/sandpit/internal/build"
)

// The first two are the tests' variables too. Docker has no default, so that a developer's own engine is not touched unasked.
const dockerVariable, debianVariable, pandasVariable = "SANDPIT_TEST_DOCKER_HOST", "SANDPIT_TEST_DEBIAN", "SANDPIT_TEST_PANDAS"

type settings struct {
	programs     string
	rounds       int
	groups, apps []string
	// heldMiB is what a large guest holds.
	heldMiB int
	// nodes are the steps of fleet-scale.
	nodes []int
	// docker is empty if it is not available.
	docker string
}

// A group of measures is taken for each of its apps, or once.
type group struct {
	name   string
	apps   []string
	perApp func(*stage, context.Context, *cleanup) error
	once   func(settings, context.Context, *cleanup) error
	// onRequest leaves it out unless -only names it.
	onRequest bool
}

var smallApps, allApps = []string{"go", "node", "python"}, []string{"go", "node", "python", "pandas"}

var groups = []group{
	{name: "latency", apps: allApps, perApp: (*stage).latency},
	{name: "serve", apps: []string{"go"}, perApp: (*stage).serve},
	{name: "fleet", apps: []string{"go"}, perApp: (*stage).fleet},
	{name: "agents", apps: smallApps, perApp: (*stage).agents},
	{name: "job", apps: []string{"python"}, perApp: (*stage).job},
	{name: "work", apps: []string{"python"}, perApp: (*stage).work},
	{name: "endpoint", apps: smallApps, perApp: (*stage).endpoint},
	{name: "footprint", apps: allApps, perApp: (*stage).footprint},
	{name: "clones", apps: smallApps, perApp: (*stage).clones},
	{name: "burst", apps: smallApps, perApp: (*stage).burst},
	{name: "edit", apps: smallApps, perApp: (*stage).edit},
	{name: "large", once: settings.large},
	{name: "cycles", once: settings.cycles},
	{name: "writes", once: settings.writes},
	{name: "transfer", once: settings.transfer},
	{name: "growth", once: settings.growth},
	{name: "scale", once: settings.scale},
	{name: "names", once: settings.names},
	{name: "e2b", once: settings.e2b},
	{name: "vm", once: settings.vm},
	{name: "fleet-scale", once: settings.fleetScale, onRequest: true},
}

func main() {
	build.Init()
	s := settings{docker: os.Getenv(dockerVariable), nodes: []int{10, 100, 1000}}
	var all, usual []string
	for _, g := range groups {
		if all = append(all, g.name); !g.onRequest {
			usual = append(usual, g.name)
		}
	}
	flag.StringVar(&s.programs, "programs", "bin", "the `directory` of sandpit's programs")
	flag.IntVar(&s.rounds, "n", 10, "the `number` of samples of each quick measure")
	flag.IntVar(&s.heldMiB, "held", 1024, "the `MiB` that a large guest holds")
	flag.Func("nodes", "the `numbers` of simulated workers in the steps of fleet-scale (default 10,100,1000)", s.setNodes)
	only := flag.String("only", strings.Join(usual, ","), "the `groups` of measures to take; there is also fleet-scale")
	apps := flag.String("apps", strings.Join(allApps, ","), "the `apps` to take them on")
	flag.Parse()
	s.rounds, s.heldMiB = max(1, s.rounds), max(1, s.heldMiB)
	s.groups, s.apps = strings.Split(*only, ","), strings.Split(*apps, ",")

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := s.run(ctx, all)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (s *settings) setNodes(list string) error {
	s.nodes = nil
	last := 1
	for text := range strings.SplitSeq(list, ",") {
		count, err := strconv.Atoi(text)
		if err != nil || count <= last {
			return errors.New("give rising numbers from 2, such as 10,100")
		}
		s.nodes, last = append(s.nodes, count), count
	}
	return nil
}

func (s settings) run(ctx context.Context, known []string) (err error) {
	for _, name := range s.groups {
		if !slices.Contains(known, name) {
			return fmt.Errorf("-only %s: choose from %s", name, strings.Join(known, ", "))
		}
	}
	if s.programs, err = filepath.Abs(s.programs); err != nil {
		return err
	}
	fmt.Printf("%d samples each, on %d cores, %s/%s\n", s.rounds, goruntime.NumCPU(), goruntime.GOOS, goruntime.GOARCH)
	if s.docker == "" {
		fmt.Println("Docker is left out. Name an engine in " + dockerVariable + ", such as unix:///var/run/docker.sock.")
	}
	if os.Geteuid() != 0 {
		fmt.Println("Bare runsc is left out, since it needs root.")
	}
	chosen := slices.DeleteFunc(slices.Clone(groups), func(g group) bool { return !slices.Contains(s.groups, g.name) })
	for _, name := range s.apps {
		if err := s.measureApp(ctx, name, chosen); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	for _, g := range chosen {
		if g.once == nil {
			continue
		}
		var undo cleanup
		if err := errors.Join(g.once(s, ctx, &undo), undo.close()); err != nil {
			return fmt.Errorf("%s: %w", g.name, err)
		}
	}
	return nil
}

func (s settings) measureApp(ctx context.Context, name string, chosen []group) (err error) {
	app, known := apps[name]
	chosen = slices.DeleteFunc(slices.Clone(chosen), func(g group) bool { return !slices.Contains(g.apps, name) })
	switch {
	case !known:
		return errors.New("-apps takes " + strings.Join(allApps, ", "))
	case len(chosen) == 0:
		return nil
	case app.script != "" && (s.docker == "" || app.base.path() == ""):
		fmt.Printf("\n%s is left out. It needs Docker, and the archive that %s makes, in %s.\n", name, app.base.maker, app.base.variable)
		return nil
	}
	st := &stage{settings: s, name: name, app: app}
	defer func() { err = errors.Join(err, st.close()) }()
	if err := st.setUp(ctx); err != nil {
		return err
	}
	for _, g := range chosen {
		var undo cleanup
		if err := errors.Join(g.perApp(st, ctx, &undo), undo.close()); err != nil {
			return fmt.Errorf("%s: %w", g.name, err)
		}
	}
	return nil
}
