//go:build linux

package crash

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/testkit"
)

// hangTimeout tells a call that hangs from one on a slow machine.
const hangTimeout = time.Minute

// keepMountsPrivate hides the test's mounts from all but its own thread and that thread's children.
func keepMountsPrivate(t *testing.T) {
	runtime.LockOSThread() // never unlocked, so the mounts end with the test
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		testkit.Skip(t, "a disk of the test's own needs root")
	}
	testkit.Check(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
}

// newSiteOnOwnDisk puts the state directory on an ext4 file system, which only this test's thread and its children see.
func newSiteOnOwnDisk(t *testing.T, size string) *site {
	if _, err := exec.LookPath("mkfs.ext4"); err != nil {
		testkit.Skip(t, "a disk of the test's own needs mkfs.ext4")
	}
	keepMountsPrivate(t)
	dir := t.TempDir()
	image, mountPoint := filepath.Join(dir, "image"), filepath.Join(dir, "disk")
	testkit.Check(t, os.Mkdir(mountPoint, 0o700))
	for _, args := range [][]string{{"mkfs.ext4", "-q", "-m0", "-b4096", image, size}, {"mount", "-o", "loop", image, mountPoint}} {
		if output, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
			testkit.Skip(t, "a disk of the test's own needs a loop device: "+string(output))
		}
	}
	t.Cleanup(func() { testkit.Check(t, unix.Unmount(mountPoint, unix.MNT_DETACH)) })
	s := newSite(t)
	s.Home = filepath.Join(mountPoint, "home")
	s.start()
	return s
}

// call makes one call, which is not repeated.
func (s *site) call(method, path string, input any) (status int, body string) {
	encoded, _ := json.Marshal(input) // a plain struct
	if input == nil {
		encoded = nil
	}
	request, _ := http.NewRequest(method, "http://"+address+path, bytes.NewReader(encoded)) // the URL is well formed
	client := newClient()
	client.Timeout = hangTimeout
	response, err := client.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	reply, _ := io.ReadAll(response.Body) // a part of it fails the caller's check
	return response.StatusCode, response.Header.Get("X-Amzn-Errortype") + string(reply)
}

func (s *site) wantStatus(want int, method, path string, input any) {
	s.t.Helper()
	if status, body := s.call(method, path, input); status != want {
		s.t.Fatalf("%s %s gave %d %s, want %d", method, path, status, body, want)
	}
}

func (s *site) awaitHealth(want int) {
	s.t.Helper()
	testkit.Eventually(s.t, "/healthz gives "+http.StatusText(want), func() bool {
		status, _ := s.call(http.MethodGet, "/healthz", nil)
		return status == want
	})
}

func (vm *microVM) awsPath() string { return "/2025-09-09/microvms/" + *vm.id }
func (vm *microVM) ownPath() string { return wire.Prefix + "/microvms/" + *vm.id }

func (vm *microVM) write(mib int) {
	content := make([]byte, mib<<20)
	rand.Read(content)
	vm.app.Must(http.MethodPut, "/file?path=/large", string(content))
}

// fill leaves no block free, until empty is called.
func (s *site) fill() (empty func()) {
	s.t.Helper()
	file := testkit.Must(os.Create(filepath.Join(filepath.Dir(s.Home), "filler")))(s.t)
	defer file.Close()
	for offset, size := int64(0), int64(64<<20); size >= 4096; {
		if err := unix.Fallocate(int(file.Fd()), 0, offset, size); errors.Is(err, unix.ENOSPC) {
			size /= 2
		} else {
			testkit.Check(s.t, err)
			offset += size
		}
	}
	return func() { testkit.Check(s.t, os.Remove(file.Name())) }
}

func TestAFullDisk(t *testing.T) {
	s := newSiteOnOwnDisk(t, "400M")
	image := s.createImage("probe")
	hog, sleeper, unwanted := s.launch(image), s.launch(image), s.launch(image)
	for _, vm := range []*microVM{sleeper, unwanted} {
		vm.check()
		vm.ask(suspended)
		vm.check()
	}
	hog.check()

	// Forks stop at the reserve, which is enough for others to go on.
	status, body := http.StatusOK, ""
	for status == http.StatusOK {
		hog.write(15) // or the fork would write next to nothing
		status, body = s.call(http.MethodPost, hog.ownPath()+"/forks", wire.Fork{Suspended: true})
	}
	if !strings.Contains(body, "InsufficientCapacityException") || strings.Contains(body, s.Home) {
		t.Fatalf("the last fork gave %d %s", status, body)
	}
	neighbour := s.launch(image)
	neighbour.check()
	neighbour.write(10)
	s.awaitHealth(http.StatusOK)

	// With no block left, a resume is refused or undone, and a call to terminate holds through a crash.
	s.crash()
	s.start()
	empty := s.fill()
	s.awaitHealth(http.StatusServiceUnavailable)
	s.call(http.MethodPost, sleeper.awsPath()+"/resume", nil)
	sleeper.check()
	unwanted.ask(terminated)
	s.crash()
	s.start()
	unwanted.check()

	empty()
	s.awaitHealth(http.StatusOK)

	// What callers are told of a fault names no file of the host's.
	snapshot := s.glob("serve/*/suspended/" + *sleeper.id)[0]
	testkit.Check(t, os.Rename(snapshot, snapshot+".away"))
	sleeper.ask(running)
	var logs string
	testkit.Eventually(t, "its logs tell of the resume", func() bool {
		_, logs = s.call(http.MethodGet, wire.Prefix+"/images/"+image+"/logs", nil)
		return strings.Contains(logs, "stays suspended; the server's log says why")
	})
	if state, reason := sleeper.settled(); state != suspended || strings.Contains(logs+reason, s.Home) {
		t.Errorf("it is %s (%s), and its logs are %s", state, reason, logs)
	}
	testkit.Check(t, s.server.Await(s.ctx, snapshot, 1))
	testkit.Check(t, os.Rename(snapshot+".away", snapshot))

	sleeper.ask(running)
	for _, vm := range []*microVM{sleeper, hog, neighbour} {
		vm.check()
	}
}

func TestAFrozenDisk(t *testing.T) {
	const freeze, thaw = 0xc0045877, 0xc0045878 // FIFREEZE and FITHAW
	s := newSiteOnOwnDisk(t, "400M")
	s.crash()
	s.Env = append(s.Env, "GOGC=1") // a collection waits for any goroutine that is stuck in a write to a mapped file
	s.start()
	image := s.createImage("probe")
	vm, unwanted := s.launch(image), s.launch(image)
	vm.check()
	unwanted.check()

	disk := testkit.Must(os.Open(filepath.Dir(s.Home)))(t)
	defer disk.Close()
	testkit.Check(t, unix.IoctlSetInt(int(disk.Fd()), freeze, 0))
	thawed := time.AfterFunc(2*hangTimeout, func() { _ = unix.IoctlSetInt(int(disk.Fd()), thaw, 0) })
	defer func() {
		if thawed.Stop() {
			testkit.Check(t, unix.IoctlSetInt(int(disk.Fd()), thaw, 0))
		}
	}()
	refused := make(chan int, 2)
	write := func(method, path string, input any) {
		status, _ := s.call(method, path, input)
		refused <- status
	}
	go write(http.MethodPost, "/2025-09-09/microvms", json.RawMessage(`{"imageIdentifier": "`+image+`"}`))
	go write(http.MethodDelete, unwanted.awsPath(), nil)
	forked := make(chan struct{})
	go func() {
		defer close(forked)
		s.call(http.MethodPost, vm.ownPath()+"/forks", wire.Fork{Suspended: true})
	}()

	s.awaitHealth(http.StatusServiceUnavailable)
	for _, path := range []string{vm.awsPath(), "/2025-09-09/microvms", "/2025-09-09/microvm-images", "/metrics", vm.ownPath() + "/commands"} {
		s.wantStatus(http.StatusOK, http.MethodGet, path, nil)
	}
	for range 2 {
		if status := <-refused; status != http.StatusInternalServerError {
			t.Errorf("a write gave %d", status)
		}
	}
	unwanted.want = terminated
	unwanted.check()

	thawed.Reset(0)
	s.awaitHealth(http.StatusOK)
	<-forked
	vm.check()
	s.wantLeft(1, 1)
}

func TestAStoppedGuest(t *testing.T) {
	s := newSite(t)
	s.start()
	image := s.createImage("probe")
	unwanted, kept := s.launch(image), s.launch(image)
	unwanted.check()
	kept.check()
	signalGuests := func(signal unix.Signal) {
		for pid := range s.processes() {
			_ = unix.Kill(pid, signal) // it may have gone
		}
	}
	signalGuests(unix.SIGSTOP)
	for _, vm := range []*microVM{unwanted, kept} {
		go s.call(http.MethodPost, vm.ownPath()+"/forks", wire.Fork{})
	}
	testkit.Eventually(t, "both are being copied", func() bool { return len(s.glob("serve/*/suspended/*")) == 2 })

	unwanted.ask(terminated)
	unwanted.check()
	testkit.Check(t, s.server.Cmd.Process.Signal(unix.SIGTERM))
	hung := time.AfterFunc(hangTimeout, s.crash)
	if err := s.server.Wait(); !hung.Stop() || err != nil {
		t.Fatalf("SIGTERM gave %v", err)
	}

	s.start()
	signalGuests(unix.SIGCONT)
	kept.check()
	s.wantLeft(1, 0)
}
