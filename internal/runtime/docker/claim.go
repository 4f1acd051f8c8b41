package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/moby/client"

	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/util/dockerhost"
)

const claimFile = "docker.json"

// A claim is written before a Runtime's first container, and lets another
// process find them all, whichever engine its own settings name.
type claim struct {
	Engine dockerhost.Engine `json:"engine"`
	// Owner is the containers' ownerLabel. It is random, since several machines may share an engine.
	Owner string `json:"owner"`
}

func newClaim(ctx context.Context, dir string, engine dockerhost.Engine) (claim, error) {
	_, _ = Clear(ctx, dir) // an earlier engine that is gone must not prevent the use of this one
	c := claim{Engine: engine, Owner: newID()}
	text, err := json.Marshal(c)
	if err != nil {
		return claim{}, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return claim{}, err
	}
	return c, state.WriteFile(filepath.Join(dir, claimFile), text)
}

// release removes the claim's containers and, if they are all gone, its file.
func (c claim) release(ctx context.Context, engine *client.Client, dir string) (removed int, err error) {
	owned, err := engine.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: client.Filters{}.Add("label", ownerLabel+"="+c.Owner)})
	if err != nil {
		return 0, fmt.Errorf("listing the containers at %s: %w", c.Engine, err)
	}
	for _, container := range owned.Items {
		if err := remove(ctx, engine, container.ID); err != nil {
			return removed, fmt.Errorf("removing a container at %s: %w", c.Engine, err)
		}
		removed++
	}
	return removed, os.RemoveAll(filepath.Join(dir, claimFile))
}

// Clear removes the containers that a dead process left with dir as its
// Options.Dir, and says how many there were. It contacts no engine if that
// process used none. After an error, keep dir and try again later.
func Clear(ctx context.Context, dir string) (ended int, err error) {
	text, err := os.ReadFile(filepath.Join(dir, claimFile))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	var c claim
	if err := json.Unmarshal(text, &c); err != nil {
		return 0, fmt.Errorf("reading %s: %w", filepath.Join(dir, claimFile), err)
	}
	engine, err := connect(ctx, c.Engine)
	if err != nil {
		return 0, err
	}
	defer engine.Close()
	return c.release(ctx, engine.Client, dir)
}
