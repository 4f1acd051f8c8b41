package textfile

import "testing"

func TestDecode(t *testing.T) {
	for name, tc := range map[string]struct{ data, want string }{
		"empty":             {"", ""},
		"one byte":          {"a", "a"},
		"UTF-8":             {"é😀\r\n", "é😀\r\n"},
		"UTF-8 with BOM":    {"\ufeffé😀", "é😀"},
		"only a BOM":        {"\ufeff", ""},
		"UTF-16LE with BOM": {"\xff\xfe\xe9\x00\x3d\xd8\x00\xde", "é😀"},
		"UTF-16BE with BOM": {"\xfe\xff\x00\xe9\xd8\x3d\xde\x00", "é😀"},
		"truncated UTF-16":  {"\xff\xfea\x00b", "a\ufffd"},
		"UTF-16 alone":      {"a\x00b\x00", "a\x00b\x00"},
		"Latin-1":           {"caf\xe9", "caf\xe9"},
	} {
		if got := string(Decode([]byte(tc.data))); got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}
