# shellcheck shell=bash
# The console's tests drive a headless browser.
has_chromium() { command -v "${SPILLWAY_TEST_CHROMIUM:-chromium}" || command -v chromium-browser || command -v google-chrome; }
need "Chromium or Chrome" "chromium chromium-browser" has_chromium
