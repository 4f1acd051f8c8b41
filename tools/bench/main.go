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
	"strings"

	"github.com/sandpit/sandpit/internal/build"
)

// These are the tests' variables too. Docker has no default, so that a developer's own engine is not touched unasked.
const dockerVariable, debianVariable = "SANDPIT_TEST_DOCKER_HOST", "SANDPIT_TEST_DEBIAN"

type settings struct {
	programs     string
	rounds       int
	groups, apps []string
	// docker and debian are empty if they are not available.
	docker, debian string
}

// A group of measures is taken for each app, or once.
type group struct {
	name   string
	perApp func(*stage, context.Context, *cleanup) error
	once   func(settings, context.Context, *cleanup) error
}

var groups = []group{
	{name: "latency", perApp: (*stage).latency},
	{name: "agents", perApp: (*stage).agents},
	{name: "endpoint", perApp: (*stage).endpoint},
	{name: "footprint", perApp: (*stage).footprint},
	{name: "burst", perApp: (*stage).burst},
	{name: "edit", perApp: (*stage).edit},
	{name: "transfer", once: settings.transfer},
	{name: "growth", once: settings.growth},
	{name: "scale", once: settings.scale},
	{name: "vm", once: settings.vm},
}

func main() {
	build.Init()
	s := settings{docker: os.Getenv(dockerVariable), debian: os.Getenv(debianVariable)}
	var all []string
	for _, g := range groups {
		all = append(all, g.name)
	}
	flag.StringVar(&s.programs, "programs", "bin", "the `directory` of sandpit's programs")
	flag.IntVar(&s.rounds, "n", 20, "the `number` of samples of each quick measure")
	only := flag.String("only", strings.Join(all, ","), "the `groups` of measures to take")
	apps := flag.String("apps", "go,node,python", "the `apps` to take them on")
	flag.Parse()
	s.rounds, s.groups, s.apps = max(1, s.rounds), strings.Split(*only, ","), strings.Split(*apps, ",")

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := s.run(ctx, all)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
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
	switch {
	case !known:
		return errors.New("-apps takes go, node and python")
	case !slices.ContainsFunc(chosen, func(g group) bool { return g.perApp != nil }):
		return nil
	case app.script != "" && (s.docker == "" || s.debian == ""):
		fmt.Printf("\n%s is left out. It needs Docker, and the Debian archive that .ci/run makes, in %s.\n", name, debianVariable)
		return nil
	}
	st := &stage{settings: s, name: name, app: app}
	defer func() { err = errors.Join(err, st.close()) }()
	if err := st.setUp(ctx); err != nil {
		return err
	}
	for _, g := range chosen {
		if g.perApp == nil {
			continue
		}
		var undo cleanup
		if err := errors.Join(g.perApp(st, ctx, &undo), undo.close()); err != nil {
			return fmt.Errorf("%s: %w", g.name, err)
		}
	}
	return nil
}
