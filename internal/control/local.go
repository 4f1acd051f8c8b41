package control

import (
	"container/list"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/util/fsutil"
	"github.com/sandpit/sandpit/internal/util/turns"
)

// maxMemos bounds what one process remembers of each kind, so that a flood of client tokens cannot push out a count of launches.
const maxMemos = 10000

// Local returns the backend of `dev` and `serve`, whose MicroVMs are all in one engine.
func Local(e *engine.Engine) Backend {
	return &local{Engine: e, memos: map[string]*list.Element{}, byAge: map[string]*list.List{}}
}

type local struct {
	*engine.Engine
	turns turns.Turns

	mu    sync.Mutex
	memos map[string]*list.Element
	// byAge has the memos of each kind, which is a key's first word, oldest first.
	byAge map[string]*list.List
}

type memo struct {
	key   string
	value []byte
	at    time.Time
}

func (m memo) hasExpired() bool { return time.Since(m.at) > MemoLifetime }

func handleOf(vm *engine.MicroVM, err error) (*engine.Handle, error) {
	if vm == nil {
		return nil, err
	}
	return vm.Handle(), err
}

func (l *local) Get(id string) (*engine.Handle, error)  { return handleOf(l.Engine.Get(id), nil) }
func (l *local) Peek(id string) (*engine.Handle, error) { return l.Get(id) }

func (l *local) Named(ownerID, name string) (*engine.Handle, error) {
	return handleOf(l.Engine.Named(ownerID, name), nil)
}

func (l *local) MadeBy(clientToken string, since time.Time) ([]*engine.Handle, error) {
	return slices.DeleteFunc(engine.Handles(l.WithClientToken(clientToken)), func(vm *engine.Handle) bool { return vm.StartedAt.Before(since) }), nil
}

func (l *local) Select(selection Selection) ([]*engine.Handle, error) {
	return slices.DeleteFunc(engine.Handles(l.Engine.Select(selection.Selector)), func(vm *engine.Handle) bool { return !selection.Keep(vm) }), nil
}

func (l *local) Usage(ownerID string, saves []engine.Image, withDisk bool) (usage Usage, _ error) {
	var dirs []string
	var diskBytes int64
	for _, save := range saves {
		dirs = append(dirs, save.Files.Snapshot().Dir)
	}
	for _, vm := range l.Engine.Select(engine.Selector{OwnerID: ownerID}) {
		state := vm.Status().State
		if !state.IsLive() {
			continue
		}
		usage.MicroVMs++
		if state != engine.Suspended || !l.HasSnapshots() {
			usage.MemoryMiB += vm.Version.Size().MemoryMiB
		}
		if withDisk {
			dir, unsaved := vm.DiskUse()
			dirs, diskBytes = append(dirs, dir), diskBytes+unsaved
		}
	}
	if withDisk {
		stored, _ := fsutil.Size(dirs...) // what cannot be read cannot be launched either
		usage.DiskMiB = int((stored + diskBytes) >> 20)
	}
	return usage, nil
}

func (l *local) Launch(version *engine.Version, launch engine.Launch) (*engine.Handle, error) {
	return handleOf(l.Engine.Launch(version, launch))
}

func (l *local) Fork(ctx context.Context, parent *engine.Handle, fork engine.Fork) ([]*engine.Handle, error) {
	children, err := parent.Driver.(*engine.MicroVM).Fork(ctx, fork)
	return engine.Handles(children), err
}

func (l *local) GuardResumes(guard func(*engine.Handle, func() error) error) {
	l.Engine.GuardResumes(func(vm *engine.MicroVM, resume func() error) error { return guard(vm.Handle(), resume) })
}

func (l *local) TakeTurn(key string) (end func(), err error) { return l.turns.Take(key), nil }

func (l *local) Remember(key string, value []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	kind, _, _ := strings.Cut(key, " ")
	if l.byAge[kind] == nil {
		l.byAge[kind] = list.New()
	}
	byAge := l.byAge[kind]
	if earlier := l.memos[key]; earlier != nil {
		byAge.Remove(earlier)
	}
	l.memos[key] = byAge.PushBack(memo{key, value, time.Now()})
	for byAge.Len() > maxMemos || byAge.Len() > 1 && byAge.Front().Value.(memo).hasExpired() {
		delete(l.memos, byAge.Remove(byAge.Front()).(memo).key)
	}
	return nil
}

func (l *local) Recall(key string) ([]byte, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if found := l.memos[key]; found != nil && !found.Value.(memo).hasExpired() {
		return found.Value.(memo).value, nil
	}
	return nil, nil
}
