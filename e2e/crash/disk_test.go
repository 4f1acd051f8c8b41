//go:build linux

package crash

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestStopsDamageAndAFullMachine(t *testing.T) {
	s := newSite(t)
	s.start()
	image := s.createImage("probe")
	awake, sound, damaged := s.launch(image), s.launch(image), s.launch(image)
	for _, vm := range []*microVM{sound, damaged} {
		vm.check()
		vm.ask(suspended)
		vm.check()
	}
	awake.check()

	testkit.Check(t, s.server.Cmd.Process.Signal(unix.SIGTERM)) // as systemd does
	testkit.Check(t, s.server.Wait())
	pages := s.glob("serve/*/suspended/" + *damaged.id + "/layer-2")[0] // the first is the image's
	content := testkit.Must(os.ReadFile(pages))(s.t)
	content[len(content)/2] ^= 1
	testkit.Check(t, os.WriteFile(pages, content, 0o600))

	s.start("--memory-reserve", "100000000")
	awake.check()
	_, err := s.api.RunMicrovm(s.ctx, &sdk.RunMicrovmInput{ImageIdentifier: &image}, func(o *sdk.Options) { o.Retryer = aws.NopRetryer{} })
	if _, ok := errors.AsType[*types.InsufficientCapacityException](err); !ok {
		t.Errorf("a launch on a full machine gave %v", err)
	}

	s.crash()
	s.start()
	sound.ask(running)
	sound.check()
	damaged.ask(running)
	if state, reason := damaged.settled(); state != terminated || !strings.Contains(reason, "damaged") {
		t.Errorf("with a damaged snapshot it is %s (%s)", state, reason)
	}
	s.wantLeft(2, 0)
}

func TestSuspendOnAFullDiskLeavesItRunning(t *testing.T) {
	keepMountsPrivate(t)
	s := newSite(t)
	dir := filepath.Join(s.Home, "serve", "gvisor", "suspended")
	testkit.Check(t, errors.Join(os.MkdirAll(dir, 0o700), unix.Mount("small", dir, "tmpfs", 0, "size=1m")))
	t.Cleanup(func() { testkit.Check(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	s.start()
	vm := s.launch(s.createImage("probe"))
	vm.check()

	vm.ask(suspended)
	vm.want = running
	vm.check()
	if hooks := vm.app.State().HookNames(); !slices.Equal(hooks, []string{"ready", "run", "suspend", "resume"}) {
		t.Errorf("it got the hooks %v", hooks)
	}
	testkit.Check(t, s.server.Await(s.ctx, "no space left", 1))
}
