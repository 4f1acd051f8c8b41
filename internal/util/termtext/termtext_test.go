package termtext

import (
	"strings"
	"testing"
)

func TestClean(t *testing.T) {
	for text, want := range map[string]string{
		"plain\tünïcode\n":        "plain\tünïcode\n",
		"\x1b[1;31mred\x1b[0m":    "red",
		"\x1b[2J\x1b]52;c;eA==\a": "␛[2J␛]52;c;eA==␇",
		"over\rwritten":           "over␍written",
		"\u009b2J \x9b2J \x7f":    "�2J �2J �",
	} {
		if got := Clean(text); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestWriterJoinsACharacterSplitAcrossWrites(t *testing.T) {
	var out strings.Builder
	w := NewWriter(&out)
	for _, b := range []byte("€\u009b\x1b") {
		if _, err := w.Write([]byte{b}); err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Close(); err != nil || out.String() != "€�␛" {
		t.Errorf("got %q, %v", out.String(), err)
	}
}

func TestEscapeJSON(t *testing.T) {
	if got := string(EscapeJSON([]byte("\"\u009b2J\x7f£€\"\n"))); got != `"\u009b2J\u007f£€"`+"\n" {
		t.Errorf("got %q", got)
	}
}
