//go:build !linux

package node

import (
	"context"
	"errors"
)

func (n *Node) openGVisor(context.Context, string, string) (*backend, error) {
	return nil, errors.New("the gvisor runtime needs Linux\nUse --runtime docker, which is the default here")
}

func (n *Node) openVM(context.Context, string, string) (*backend, error) {
	return nil, errors.New("the vm runtime needs Linux\nUse --runtime docker, which is the default here")
}

func clearHost(string) (ended int, err error) { return 0, nil }

// snapshotRoom is nil, since no runtime has snapshots here.
func snapshotRoom(string) func() int64 { return nil }
