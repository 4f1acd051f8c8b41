//go:build linux

package runsc

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/runtime/gvisor/sentry/abi"
	"github.com/sandpit/sandpit/internal/runtime/layers"
)

type saveOptions struct {
	Metadata         map[string]string `json:"metadata"`
	ExcludeZeroPages bool              `json:"app_mf_exclude_committed_zero_pages"`
	HavePagesFile    bool              `json:"have_pages_file"`
	Resume           bool
}

type restoreOptions struct {
	HavePagesFile bool
}

// Checkpoint writes the state of the guest's kernel to the first file. The sentry lives on, whether or not this succeeds.
// Its pages go to a [PageExchange] or, from the first release's sentry, to two more files.
func (c Control) Checkpoint(ctx context.Context, files ...*os.File) error {
	options := saveOptions{Metadata: map[string]string{"compression": "none"}, ExcludeZeroPages: true, HavePagesFile: len(files) > 1, Resume: true}
	return c.call(ctx, "containerManager.Checkpoint", options, nil, files...)
}

// Restore loads a Checkpoint into a sentry that has not been started, and lets the guest run. The files are not needed afterwards.
func (c Control) Restore(ctx context.Context, files ...*os.File) error {
	return c.call(ctx, "containerManager.Restore", restoreOptions{HavePagesFile: len(files) > 1}, nil, files...)
}

// PageExchange is the host's side of [abi.SavePages]. Closing it before Finish fails the Checkpoint.
type PageExchange struct {
	conn *net.UnixConn
}

// ExchangePages comes before each Checkpoint of a sentry that has layers.
func (s *Sentry) ExchangePages(ctx context.Context) (PageExchange, error) {
	conn, err := s.request(ctx, abi.SavePages, 0)
	if err != nil {
		return PageExchange{}, err
	}
	return PageExchange{conn.(*net.UnixConn)}, nil
}

func (x PageExchange) Close() { x.conn.Close() }

// Pages are a sentry's memory and disk, at their positions in a chain.
type Pages struct {
	abi.PageLists
	files []*os.File
}

func (p Pages) ReadAt(data []byte, position int64) (int, error) {
	return p.files[position/layers.DiskStart].ReadAt(data, position%layers.DiskStart)
}

func (p Pages) Close() {
	for _, file := range p.files {
		file.Close()
	}
}

// Receive waits until the Checkpoint has come to the pages, of which there may be maxBytes.
func (x PageExchange) Receive(maxBytes uint64) (p Pages, err error) {
	defer func() {
		if err != nil {
			p.Close()
			err = fmt.Errorf("getting the guest's pages: %w", err)
		}
	}()
	const wanted = 2
	control := make([]byte, unix.CmsgSpace(4*wanted))
	_, controlBytes, _, _, err := x.conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return p, err
	}
	attached, _ := unix.ParseSocketControlMessage(control[:controlBytes])
	for _, message := range attached {
		fds, _ := unix.ParseUnixRights(&message)
		for _, fd := range fds {
			p.files = append(p.files, os.NewFile(uintptr(fd), "the guest's pages"))
		}
	}
	for _, file := range p.files {
		if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() { // a read of anything else could block
			return p, errors.New("they are not in files")
		}
	}
	if len(p.files) != wanted {
		return p, io.ErrUnexpectedEOF
	}
	p.PageLists, err = abi.ReadPageLists(bufio.NewReader(x.conn), maxBytes)
	return p, err
}

// Finish says that the pages are stored. If the new chain's files are given, the sentry reads its pages there from now on.
func (x PageExchange) Finish(chain ...*os.File) error {
	_, _, err := x.conn.WriteMsgUnix([]byte{abi.OK}, rightsTo(chain), nil)
	return err
}
