package remote

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/sandpit/sandpit/internal/guest"
)

const (
	// maxBadCopies is how often a helper is sent again if its hash is wrong.
	maxBadCopies = 2
	// blockBytes is how much of the helper is sent before the script must answer, which shows that a slow link is alive.
	blockBytes = 256 << 10
)

// The scripts are typed as one line, in single quotes, so they have none, and no tab. BusyBox takes a line of under 1,024 bytes.
// Their mark is quoted in halves, so that its echo does not match. They are given the helper's path, and that of its parts.
//
// Each ends in exec or exit. A shell that outlived the helper would take a command's input for commands.
const (
	attachScript = `[ -x $1 ] && exec $1 attach;`
	// installScript keeps what earlier connections have sent. It goes on in a copy, since one of them may still be writing.
	installScript = `(
		say() { echo "MARK$*"; };
		h=$1 p=$2 PATH=$PATH:/usr/bin:/bin; umask 077;
		for tool in stty uname mkdir cat head wc sha256sum chmod mv rm; do [ "$(command -v $tool)" ] || { say lacks $tool; exit 1; }; done;
		mkdir -p ${h%/*} && true >>$p && cat $p >$p.$$ && mv -f $p.$$ $p && stty raw -echo || { say failed; exit 1; };
		unpack=cat; [ "$(command -v gzip)" ] && unpack="gzip -dc";
		say needs $(uname -m) $(wc -c <$p) $unpack;
		read -r n left size hash || exit 1;
		while [ $left -gt 0 ]; do say ready; head -c $n >>$p || break; n=BLOCK left=$((left-1)); done;
		[ $(wc -c <$p) -ge $size ] || { say failed; exit 1; };
		$unpack <$p >$p.$$; rm -f $p; sum=$(sha256sum <$p.$$);
		[ "${sum%% *}" = $hash ] && chmod 700 $p.$$ && mv -f $p.$$ $h || { rm -f $p.$$; say damaged; exit 1; }
	) && exec $1 attach; exit`
)

var processors = map[string]string{"aarch64": "arm64", "x86_64": "amd64"}

// starter starts the helper in each of a session's shells, and first sends it if the MicroVM has none.
type starter struct {
	vm MicroVM
	// part is where the helper is gathered.
	part string
	// replace is set once the MicroVM's own helper has failed to start.
	replace bool
	// arrived is how much of the helper the MicroVM has said that it has, or -1 before it has asked for any.
	arrived, badCopies int
}

func newStarter(vm MicroVM) starter {
	return starter{vm: vm, part: guest.HelperDir + "/part-" + rand.Text()[:8], arrived: -1}
}

// line begins with a space, which keeps it out of most shells' history. It starts a second shell, which has no aliases.
func (s *starter) line() string {
	script := installScript
	if !s.replace {
		script = attachScript + " " + script
	}
	halves := guest.HelperMark[:4] + `""` + guest.HelperMark[4:]
	script = strings.NewReplacer("MARK", halves, "BLOCK", strconv.Itoa(blockBytes), "\n", " ", "\t", "").Replace(script)
	return fmt.Sprintf(` HISTFILE=; exec "${BASH:-/bin/sh}" -c '%s' sh %s %s || exit`+"\n", script, guest.HelperPath, s.part)
}

// start returns the connection to the helper. It calls progress when more of the helper has arrived.
func (s *starter) start(shell io.ReadWriteCloser, progress func()) (io.ReadWriteCloser, error) {
	t := newTerminal(shell)
	defer t.timer.Stop()
	if err := t.send([]byte(s.line())); err != nil {
		return nil, err
	}
	for sent := false; ; sent = true {
		said, err := t.next()
		switch {
		case errors.Is(err, errShellExited) && !sent && !s.replace:
			s.replace = true
			return nil, &Temporary{Err: err}
		case errors.Is(err, errShellExited):
			return nil, fmt.Errorf("sandpit's helper could not be started in the MicroVM: %w\nThe image needs bash or /bin/sh; try its shell with `sandpit shell --aws`", err)
		case err != nil:
			return nil, err
		case said[0] == guest.HelperGreeting:
			s.replace, s.arrived = false, -1
			return t, nil
		case said[0] == "needs" && len(said) >= 4 && !sent:
			if err := s.sendHelper(t, said[1], said[2], said[3] == "gzip", progress); err != nil {
				return nil, err
			}
		default:
			return nil, s.refusal(t, said)
		}
	}
}

func (s *starter) refusal(t *terminal, said []string) error {
	switch {
	case said[0] == "lacks" && len(said) == 2:
		return fmt.Errorf("sandpit cannot send its helper to the MicroVM, since the image has no %.40q; "+
			"install coreutils in it, or give the sandbox `execHelper: true` and deploy again", said[1])
	case said[0] == "damaged" && s.badCopies < maxBadCopies:
		s.badCopies++
		s.arrived = -1
		return &Temporary{Err: errors.New("the helper arrived damaged")}
	case said[0] == "damaged":
		return fmt.Errorf("sandpit's helper did not match its hash in the MicroVM, %d times; see with `sandpit shell --aws` that its gzip and sha256sum work%s", maxBadCopies+1, t.lastWords())
	default:
		return fmt.Errorf("sandpit's helper could not be written to %s in the MicroVM; free some of its disk, or give the sandbox `execHelper: true`%s", guest.HelperDir, t.lastWords())
	}
}

func (s *starter) sendHelper(t *terminal, machine, has string, compress bool, progress func()) error {
	processor := processors[machine]
	if processor == "" {
		return fmt.Errorf("sandpit has no helper for the MicroVM's processor, %.40q", machine)
	}
	t.timer.Stop() // it may have to be built
	program, err := s.vm.Helper(processor)
	if err != nil {
		return err
	}
	payload := program
	if compress {
		payload = compressed(program)
	}
	offset, err := strconv.Atoi(has)
	if err != nil || offset < 0 || offset > len(payload) {
		return fmt.Errorf("the MicroVM says that it has %.40q bytes of sandpit's helper, which cannot be; try again", has)
	}
	// The short block is first. Nothing is sent until the script is ready for it, since `read` and `head` may read ahead.
	rest := len(payload) - offset
	blocks := (rest + blockBytes - 1) / blockBytes
	size := rest - (blocks-1)*blockBytes
	if err := t.send(fmt.Appendf(nil, "%d %d %d %x\n", size, blocks, len(payload), sha256.Sum256(program))); err != nil {
		return err
	}
	for ; offset < len(payload); offset, size = offset+size, blockBytes {
		if said, err := t.next(); err != nil {
			return err
		} else if said[0] != "ready" {
			return s.refusal(t, said)
		}
		if offset > s.arrived {
			s.arrived = offset
			progress()
		}
		_ = t.send(payload[offset:][:size]) // if the shell has stopped reading, it has said why, which is read next
	}
	return nil
}

func compressed(data []byte) []byte {
	var buffer bytes.Buffer
	writer := gzip.NewWriter(&buffer)
	_, _ = writer.Write(data) // a buffer cannot fail
	writer.Close()
	return buffer.Bytes()
}
