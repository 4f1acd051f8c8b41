package kept

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/state/store"
	"github.com/sandpit/sandpit/internal/util/fsutil"
)

// Place is a directory of named MicroVMs and saves.
type Place struct {
	Dir            string
	Runtime, Stage string
	about

	// project and unlock are set by Claim.
	project Project
	unlock  func() error
}

// about is a stored format.
type about struct {
	ConfigFile string `json:"configFile"`
	// Sandbox is the --sandbox of the `dev` that last used the place.
	Sandbox string `json:"sandbox,omitempty"`
}

// All returns the places of every project.
func All(home state.Home) (places []*Place) {
	for _, dir := range fsutil.Subdirs(home.Workspaces()) {
		places = append(places, placesIn(dir)...)
	}
	return places
}

func placesIn(projectDir string) (places []*Place) {
	for _, dir := range fsutil.Subdirs(projectDir) {
		parts := strings.SplitN(filepath.Base(dir), ".", 3)
		if len(parts) < 3 {
			continue
		}
		place := &Place{Dir: dir, Runtime: parts[0]}
		place.Stage, _ = url.PathUnescape(parts[2]) // newPlace escaped it
		if data, err := state.ReadFile(place.aboutFile()); err == nil {
			_ = json.Unmarshal(data, &place.about) // the next Claim writes it again
		}
		places = append(places, place)
	}
	return places
}

func (p *Place) aboutFile() string { return filepath.Join(p.Dir, "about.json") }
func (p *Place) named() nameSet    { return nameSet(filepath.Join(p.Dir, "named")) }
func (p *Place) saved() nameSet    { return nameSet(filepath.Join(p.Dir, "saved")) }

// MicroVMs and Saves return names, in order. Any process may call them.
func (p *Place) MicroVMs() []string { return p.named().list() }
func (p *Place) Saves() []string    { return p.saved().list() }

// IsEmpty reports whether it has neither.
func (p *Place) IsEmpty() bool { return len(p.MicroVMs())+len(p.Saves()) == 0 }

// User tells a person which process has the place, or would get it.
func (p *Place) User() string {
	command := "sandpit dev --runtime " + p.Runtime
	if p.Sandbox != "" {
		command += " --sandbox " + p.Sandbox
	}
	return "another `" + command + "`, which may need --port 0 to run beside this one"
}

// lockAll is held while any place is taken, probed or removed, so that a probe is never mistaken for a user.
func lockAll(ctx context.Context, home state.Home) (unlock func(), err error) {
	lock, err := state.Lock(ctx, home.Workspaces()+".lock")
	return func() { lock.Close() }, err
}

// Request says which place a process wants.
type Request struct {
	Project
	// Sandbox is empty for a `dev` that serves them all.
	Sandbox string
	// MicroVM, unless it is empty, is the name of the only one that the process will use.
	MicroVM string
}

// Claim takes a place until Release. Of those that are free, it prefers one that has the wanted MicroVM, and then one that
// was last used with the same sandbox. If none is free, it makes one. It passes over a damaged one, and changes nothing there.
func Claim(ctx context.Context, request Request, runtime string, warn func(string)) (*Place, error) {
	unlock, err := lockAll(ctx, request.Home)
	if err != nil {
		return nil, err
	}
	defer unlock()

	places := slices.DeleteFunc(request.Places(), func(p *Place) bool { return p.Runtime != runtime })
	slices.SortStableFunc(places, func(a, b *Place) int { return request.rank(a) - request.rank(b) })
	for _, place := range places {
		switch err := place.take(ctx, request); {
		case err == nil:
			return place, nil
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case !errors.Is(err, state.ErrLocked):
			warn(fmt.Sprintf("the MicroVMs and saves in %s cannot be used, and are left as they are: %v\n"+
				"Fix that and start again, or give them up with `sandpit disk workspaces remove`", place.Dir, err))
		}
	}

	place, err := request.newPlace(runtime)
	if err != nil {
		return nil, err
	}
	if err := place.take(ctx, request); err != nil {
		return nil, errors.Join(err, place.remove())
	}
	return place, nil
}

func (p Project) newPlace(runtime string) (*Place, error) {
	if err := os.MkdirAll(p.dir(), 0o700); err != nil {
		return nil, err
	}
	for n := 1; ; n++ {
		dir := filepath.Join(p.dir(), fmt.Sprintf("%s.%d.%s", runtime, n, url.PathEscape(p.Stage)))
		if err := os.Mkdir(dir, 0o700); !errors.Is(err, os.ErrExist) {
			return &Place{Dir: dir, Runtime: runtime, Stage: p.Stage}, err
		}
	}
}

func (r Request) rank(p *Place) int {
	switch {
	case r.MicroVM != "" && p.named().has(r.MicroVM):
		return 0
	case p.IsEmpty():
		return 3
	case p.Sandbox == r.Sandbox:
		return 1
	default:
		return 2
	}
}

func (p *Place) take(ctx context.Context, request Request) (err error) {
	if p.unlock, err = state.LockServer(p.Dir); err != nil {
		return err
	}
	p.project = request.Project
	next := about{request.ConfigFile, request.Sandbox}
	if request.MicroVM != "" {
		next.Sandbox = p.Sandbox
	}
	if _, _, err = p.inspect(ctx); err == nil && next != p.about {
		data, _ := json.Marshal(next) // two strings cannot fail
		p.about, err = next, state.WriteFile(p.aboutFile(), data)
	}
	if err != nil {
		return errors.Join(err, p.unlock())
	}
	return nil
}

// Release frees a place that was claimed, whose records have been closed. It removes it if it holds nothing.
func (p *Place) Release(ctx context.Context) error {
	unlock, err := lockAll(ctx, p.project.Home)
	if err == nil {
		defer unlock()
		_, err = p.tidy(ctx)
	}
	return errors.Join(err, p.unlock())
}

// inspect reads the records of a place that the caller has locked, and fails if any is missing.
func (p *Place) inspect(ctx context.Context) (microVMs []engine.Record, hasSaves bool, err error) {
	contents, err := store.Inspect(ctx, filepath.Join(p.Dir, "records.db"), !p.IsEmpty())
	microVMs, microVMsErr := store.Records[engine.Record](&contents, engine.RecordKind)
	images, imagesErr := store.Records[catalog.Image](&contents, catalog.ImageKind)
	return microVMs, slices.ContainsFunc(images, catalog.Image.Lasting), errors.Join(err, microVMsErr, imagesErr)
}

// NoteSave must succeed before a save is stored. Without exists, it notes that there is no longer such a save.
func (p *Place) NoteSave(name string, exists bool) error {
	if !exists {
		p.saved().remove(name)
		return nil
	}
	once := p.project.onceSaved()
	if err := once.add(name); err != nil {
		return err
	}
	return errors.Join(fsutil.Sync(string(once)), p.saved().add(name))
}
