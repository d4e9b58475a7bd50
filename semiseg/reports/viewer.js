// Each case has one slice in the page and the others in templates, so that only what is looked at is decoded.
for (const card of document.querySelectorAll(".case")) {
  const view = card.querySelector(".view"), slider = card.querySelector("input[type=range]");
  const toggle = () => {
    card.classList.toggle("large");
    card.scrollIntoView({ block: "nearest" });
  };
  view.addEventListener("click", toggle);
  card.addEventListener("keydown", (event) => event.key === "Enter" && toggle());
  if (!slider) continue;

  const slices = [...view.querySelectorAll("template, .slice")].map((each) => each.content?.firstElementChild ?? each);
  const show = () => view.querySelector(".slice").replaceWith(slices[slider.value]);
  slider.addEventListener("input", show);
  view.addEventListener("click", () => slider.focus({ preventScroll: true }));
  view.addEventListener("wheel", (event) => {
    if (!card.classList.contains("large")) return; // the wheel must still scroll a page that is full of cases
    event.preventDefault();
    slider.stepUp(-Math.sign(event.deltaY));
    show();
  });
}
