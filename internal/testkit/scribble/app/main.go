//go:build linux

// Command app runs in a guest. It makes the changes that are posted to it, and answers with the checksums of all that it holds.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"runtime"
	"runtime/debug"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/testkit/scribble"
)

const writable = unix.PROT_READ | unix.PROT_WRITE

type app struct {
	// mapped is where each region is written, and views are further mappings of the files.
	mapped [scribble.Forked][]byte
	views  [scribble.Forked][][]byte
	files  [scribble.Forked]*os.File
	// For each byte written to requests, the child process writes its Private and its mapping of DiskFile to replies.
	child             int
	requests, replies *os.File
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func mapPages(fd, bytes, protection, flags int) []byte {
	return unsafe.Slice((*byte)(must(unix.MmapPtr(fd, 0, nil, uintptr(bytes), protection, flags))), bytes)
}

func start(pages []byte) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(pages)) }

func main() {
	var a app
	a.mapped[scribble.Private] = mapPages(-1, scribble.Sizes[scribble.Private], writable, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	a.mapped[scribble.SharedAnonymous] = mapPages(-1, scribble.Sizes[scribble.SharedAnonymous], writable, unix.MAP_SHARED|unix.MAP_ANONYMOUS)
	for region, path := range map[scribble.Region]string{scribble.DiskFile: "/file", scribble.MemoryFile: "/dev/shm/file"} {
		file, size := must(os.Create(path)), scribble.Sizes[region]
		check(file.Truncate(int64(size)))
		a.files[region], a.mapped[region] = file, mapPages(int(file.Fd()), size, writable, unix.MAP_SHARED)
		for _, flags := range []int{unix.MAP_SHARED, unix.MAP_PRIVATE} {
			a.views[region] = append(a.views[region], mapPages(int(file.Fd()), size, unix.PROT_READ, flags))
		}
	}
	a.fork(0, nil)
	// These two are for a full disk, and answer with their error.
	http.HandleFunc("/write", func(w http.ResponseWriter, _ *http.Request) {
		_, err := a.files[scribble.DiskFile].WriteAt([]byte{1}, 1<<20)
		fmt.Fprint(w, err)
	})
	http.HandleFunc("/truncate", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, a.files[scribble.DiskFile].Truncate(100)) })
	apply := func(_ http.ResponseWriter, r *http.Request) {
		var changes []scribble.Change
		check(json.NewDecoder(r.Body).Decode(&changes))
		for _, change := range changes {
			a.apply(change)
		}
		debug.FreeOSMemory() // so that a snapshot has little but the regions
	}
	http.HandleFunc("/apply", apply)
	http.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		apply(w, r)
		check(json.NewEncoder(w).Encode(a.sums()))
	})
	log.Fatal(http.ListenAndServe(":8080", nil))
}

func (a *app) apply(c scribble.Change) {
	pages, file := a.mapped[c.Region], a.files[c.Region]
	switch {
	case c.Kind == scribble.Store:
		copy(pages[c.Offset:], c.Data())
	case c.Kind == scribble.SystemCall && file != nil:
		must(file.WriteAt(c.Data(), int64(c.Offset)))
	case c.Kind == scribble.SystemCall:
		check(os.WriteFile("/data", c.Data(), 0o600))
		source := must(os.Open("/data"))
		must(io.ReadFull(source, pages[c.Offset:][:c.Length]))
		check(source.Close())
	case c.Kind == scribble.Discard && file != nil:
		check(file.Truncate(int64(c.Offset)))
		check(file.Truncate(int64(len(pages))))
	case c.Kind == scribble.Discard:
		check(unix.Madvise(pages[c.Offset:][:c.Length], unix.MADV_DONTNEED))
	case c.Kind == scribble.Move:
		target, size := mapPages(-1, len(pages), writable, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS), uintptr(len(pages))
		must(unix.MremapPtr(start(pages), size, start(target), size, unix.MREMAP_MAYMOVE|unix.MREMAP_FIXED))
		a.mapped[c.Region] = target
	case c.Kind == scribble.Fork:
		a.fork(c.Offset, c.Data())
	case c.Kind == scribble.Remap:
		for range c.Length {
			view := mapPages(int(file.Fd()), len(pages), unix.PROT_READ, unix.MAP_SHARED|unix.MAP_POPULATE)
			check(unix.MunmapPtr(start(view), uintptr(len(view))))
		}
	}
}

func (a *app) fork(offset int, data []byte) {
	if a.child != 0 {
		check(unix.Kill(a.child, unix.SIGKILL))
		must(unix.Wait4(a.child, nil, 0, nil))
		a.requests.Close()
		a.replies.Close()
	}
	var requests, replies [2]int
	check(unix.Pipe(requests[:]))
	check(unix.Pipe(replies[:]))
	a.child = forkChild(a.mapped[scribble.Private], a.views[scribble.DiskFile][0], offset, data, uintptr(requests[0]), uintptr(replies[1]))
	unix.Close(requests[0])
	unix.Close(replies[1])
	a.requests, a.replies = os.NewFile(uintptr(requests[1]), "requests"), os.NewFile(uintptr(replies[0]), "replies")
}

// forkChild's child has one thread of a Go program, so it makes only raw system calls, and takes no signal.
func forkChild(private, file []byte, offset int, data []byte, requests, replies uintptr) int {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var all, usual unix.Sigset_t
	all.Val[0] = ^all.Val[0]
	check(unix.PthreadSigmask(unix.SIG_SETMASK, &all, &usual))
	var request byte
	pid, _, errno := syscall.RawSyscall6(syscall.SYS_CLONE, uintptr(syscall.SIGCHLD), 0, 0, 0, 0, 0)
	if pid != 0 {
		check(unix.PthreadSigmask(unix.SIG_SETMASK, &usual, nil))
		if errno != 0 {
			log.Panic(errno)
		}
		return int(pid)
	}
	copy(private[offset:], data)
	for {
		_, _, _ = syscall.RawSyscall(syscall.SYS_READ, requests, uintptr(unsafe.Pointer(&request)), 1)
		for _, pages := range [2][]byte{private, file} {
			for len(pages) > 0 {
				n, _, _ := syscall.RawSyscall(syscall.SYS_WRITE, replies, uintptr(unsafe.Pointer(&pages[0])), uintptr(len(pages)))
				pages = pages[n:]
			}
		}
	}
}

// buffer is not part of the Go heap, and is given back after each use, so that it is in no snapshot.
var buffer = mapPages(-1, scribble.Sizes[scribble.Private], writable, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)

func (a *app) sums() (sums scribble.Sums) {
	read := func(region scribble.Region, from io.Reader) {
		content := buffer[:scribble.Sizes[region]]
		must(io.ReadFull(from, content))
		sums[region] = append(sums[region], scribble.Sum(content))
	}
	for region := range scribble.Forked {
		for _, pages := range append([][]byte{a.mapped[region]}, a.views[region]...) {
			sums[region] = append(sums[region], scribble.Sum(pages))
		}
		if file := a.files[region]; file != nil {
			read(region, io.NewSectionReader(file, 0, int64(scribble.Sizes[region])))
		}
	}
	must(a.requests.Write([]byte{0}))
	read(scribble.Forked, a.replies)
	read(scribble.DiskFile, a.replies)
	check(unix.Madvise(buffer, unix.MADV_DONTNEED))
	return sums
}
