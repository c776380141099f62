import { createTheme } from "@mantine/core";

/** The Content-Security-Policy lets in only the styles that carry it. */
export const nonce = document.querySelector<HTMLMetaElement>("meta[property=csp-nonce]")?.nonce ?? "";

export const theme = createTheme({
  fontFamily: "'Inter Variable', system-ui, sans-serif",
  primaryColor: "indigo",
  primaryShade: { light: 7, dark: 7 },
  defaultRadius: "md",
  cursorType: "pointer",
  respectReducedMotion: true,
  components: {
    Modal: {
      defaultProps: {
        closeOnClickOutside: false,
        closeButtonProps: { "aria-label": "Close" },
        transitionProps: { duration: 0 },
      },
    },
    Menu: { defaultProps: { shadow: "md", transitionProps: { duration: 0 } } },
    InputWrapper: { defaultProps: { inputWrapperOrder: ["label", "input", "description", "error"] } },
  },
});
