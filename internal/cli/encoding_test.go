package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func TestEveryInputNamesUTF16WithoutAMark(t *testing.T) {
	r, file := newStoreRig(t), filepath.Join(t.TempDir(), "saved.json")
	const kafka = "lag -b 127.0.0.1:1 -g shop "
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		saved, _ := unicode.UTF16(order, unicode.IgnoreBOM).NewEncoder().String("group: shop\r\n")
		require.NoError(t, os.WriteFile(file, []byte(saved), 0o600))
		for _, command := range []string{
			"status --config FILE",
			kafka + "--command-config FILE",
			kafka + "--tls-ca FILE",
			kafka + "--sasl-mechanism plain --sasl-user shop --sasl-password-file FILE",
			"serve --listen 127.0.0.1:0 --token-file FILE",
			"diagnose --consumer-config FILE",
			"diagnose --log FILE",
			"diagnose --log -",
			"diagnose --threads FILE",
			"diagnose --threads -",
			"lag --from-file FILE",
			"plan --from-file -",
			"dlq import FILE",
			"dlq import -",
			"dlq redrive orders:0:0 --value-file FILE",
			"replay --to file:FILE.out --schema-file FILE",
			"replay --to https://127.0.0.1:1 --to-ca FILE",
			"replay --to https://127.0.0.1:1 --header X-Key:${file:FILE}",
		} {
			var output strings.Builder
			args := append(strings.Fields(command), "--store", r.path)
			for i := range args {
				args[i] = strings.ReplaceAll(args[i], "FILE", file)
			}
			exit := run(t.Context(), args, strings.NewReader(saved), &output, &output)
			if got := output.String(); exit == 0 || !strings.Contains(got, "UTF-16 without a byte order mark") || !strings.Contains(got, "save it as UTF-8") {
				t.Errorf("%s: exit %d: %s", command, exit, got)
			}
		}
	}
}
