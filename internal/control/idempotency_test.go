package control

import (
	"strconv"
	"testing"
	"testing/synctest"
)

func TestOnlyCallsWithOneTokenWaitForEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r Replays[string]
		c := &Call{}
		release, outputs := make(chan struct{}), make(chan string, 3)
		send := func(token, output string, gate <-chan struct{}) {
			got, _ := r.Do(c, ByClientToken(token, nil), func() (string, error) { <-gate; return output, nil })
			outputs <- got
		}
		open := make(chan struct{})
		close(open)

		go send("slow", "first", release)
		synctest.Wait()
		go send("slow", "second", open)
		go send("other", "other", open)
		synctest.Wait()
		close(release)
		if got := <-outputs + " " + <-outputs + " " + <-outputs; got != "other first first" {
			t.Errorf("got %s", got)
		}
	})
}

func TestOnlyTheNewestTokensAreRemembered(t *testing.T) {
	var r Replays[int]
	c := &Call{}
	send := func(token, output int) int {
		got, _ := r.Do(c, ByClientToken(strconv.Itoa(token), nil), func() (int, error) { return output, nil })
		return got
	}
	for token := range maxReplays + 1 {
		send(token, 1)
	}
	if kept, dropped := send(1, 2), send(0, 2); kept != 1 || dropped != 2 {
		t.Errorf("the oldest token that is kept gave %d, and the one before it %d", kept, dropped)
	}
}
