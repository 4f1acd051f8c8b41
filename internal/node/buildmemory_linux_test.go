package node

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyTheLargestOfSeveralBuildsIsStoppedForMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var free atomic.Int64
		memory := &buildMemory{free: free.Load}
		start := func(mib int64) context.Context {
			ctx, stop := context.WithCancelCause(t.Context())
			go memory.watch(ctx, func() int64 { return mib << 20 }, stop)
			return ctx
		}
		large, small := start(2000), start(1000)
		time.Sleep(time.Minute)
		if large.Err() != nil || small.Err() != nil {
			t.Fatal("a build was stopped with memory to spare")
		}
		free.Store(-1)
		time.Sleep(time.Minute)
		if !errors.Is(context.Cause(large), errBuildsOutOfMemory) || small.Err() != nil {
			t.Errorf("the large build has %v, and the small one %v", context.Cause(large), small.Err())
		}
	})
}
