//go:build !linux

package backup

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
)

var errUnsupported = fmt.Errorf("backups need Linux: %w", errors.ErrUnsupported)

func idOf(fs.FileInfo) fileID                            { return fileID{} }
func isRoots(fs.FileInfo) bool                           { return false }
func extentsOf(*os.File) ([]extent, error)               { return nil, errUnsupported }
func checkSnapshot(string) error                         { return errUnsupported }
func tryLock(*os.File) error                             { return errUnsupported }
func giveToOwner(string, func(uid, gid int) error) error { return errUnsupported }
func listen(string) (net.Listener, error)                { return nil, errUnsupported }
func dial(string) (net.Conn, error)                      { return nil, errUnsupported }
