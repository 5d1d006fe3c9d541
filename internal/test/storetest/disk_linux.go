package storetest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

const smallDiskVariable = "SPILLWAY_TEST_SMALL_DISK"

// OnSmallDisk runs a test with a folder that is a file system of so many bytes. For
// that it runs the calling test again, in namespaces of its own, which needs no root.
func OnSmallDisk(t *testing.T, bytes int, test func(t *testing.T, folder string)) {
	if folder := os.Getenv(smallDiskVariable); folder != "" {
		check(t, syscall.Mount("tmpfs", folder, "tmpfs", 0, fmt.Sprint("size=", bytes)))
		test(t, folder)
		return
	}
	if testing.Short() {
		t.Skip("a small disk needs user namespaces, and -short needs only Go")
	}
	self, err := os.Executable()
	check(t, err)
	again := exec.CommandContext(t.Context(), self, "-test.v", "-test.run=^"+strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^")+"$")
	again.Env = append(os.Environ(), smallDiskVariable+"="+t.TempDir())
	again.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	output, err := again.CombinedOutput()
	t.Logf("%s", output)
	if err != nil || !strings.Contains(string(output), "--- PASS: "+t.Name()+" ") {
		t.Fatalf("the test failed on its small disk: %v. If an operation was not permitted, allow user namespaces: see docs/contributing/testing.md", err)
	}
}

// FillDisk takes all the room that a small disk has left, and returns the file that holds it.
func FillDisk(t testing.TB, folder string) string {
	t.Helper()
	file, err := os.OpenFile(filepath.Join(folder, "filler"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	check(t, err)
	defer file.Close()
	for block := make([]byte, 64<<10); err == nil; {
		_, err = file.Write(block)
	}
	require.ErrorIs(t, err, syscall.ENOSPC)
	return file.Name()
}
