//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

// clones measures the memory of guests that are launched from one large snapshot.
func (st *stage) clones(ctx context.Context, undo *cleanup) error {
	const crowd, crowdMiB, requests = 100, 3072, 20
	wanted := 10
	if st.name == "go" {
		wanted = crowd
	}
	large, err := saveAfter(ctx, st.unpooled, "held", fmt.Sprint("/hold/", st.heldMiB))
	if err != nil {
		return err
	}
	time.Sleep(time.Second) // for dev to finish with the guest that it saved
	before := withGuests(st.unpooled, st.project).memoryMiB()
	grown := func() float64 { return withGuests(st.unpooled, st.project).memoryMiB() - before }

	var vms []*client.MicroVM
	undo.later(func() error { return terminate(ctx, vms...) })
	for len(vms) < wanted {
		vm, _, err := large.launch(ctx, "/")
		if err != nil {
			return err
		}
		vms = append(vms, vm)
		for range requests {
			if _, err := harness.Get(ctx, vm, "/"); err != nil {
				return err
			}
		}
		// Clones that do not share would fill the machine. A count is slow, so it is taken at each doubling.
		if n := len(vms); n&(n-1) == 0 && grown() > crowdMiB {
			break
		}
	}
	time.Sleep(untilTrimmed)
	each, shared := grown()/float64(len(vms)), diskMiB(st.project.Home, "/layer-")

	fmt.Printf("\n%s: %d clones that hold %d MiB and have answered %d requests. They share %.0f MiB of layers.\n", st.name, len(vms), st.heldMiB, requests, shared)
	judgeSize("each clone's own memory", each, st.app.cloneMiB)
	if wanted == crowd {
		judgeSize(fmt.Sprint(crowd, " clones and their layers"), crowd*each+shared, crowdMiB)
	}
	return nil
}

// saveAfter makes an image of a guest that has answered these requests.
func saveAfter(ctx context.Context, dev *harness.Dev, name string, paths ...string) (image, error) {
	vm, _, err := launch(ctx, dev, "/")
	if err != nil {
		return image{}, err
	}
	for _, path := range paths {
		if _, err := harness.Get(ctx, vm, path); err != nil {
			return image{}, err
		}
	}
	saved, err := vm.Save(ctx, name)
	if err != nil {
		return image{}, err
	}
	return image{dev.Client, saved.ARN}, terminate(ctx, vm)
}
