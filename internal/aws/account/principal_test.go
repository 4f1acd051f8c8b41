package account

import "testing"

func TestPrincipalOf(t *testing.T) {
	for caller, want := range map[string]string{
		"arn:aws:iam::123456789012:user/team/ann":                "arn:aws:iam::123456789012:user/team/ann",
		"arn:aws-cn:sts::123456789012:assumed-role/Admin/ann@co": "arn:aws-cn:iam::123456789012:role/Admin",
	} {
		if got := PrincipalOf(caller); got != want {
			t.Errorf("%s: got %s", caller, got)
		}
	}
}
