// Adds and removes the items of lists, shows the chosen input of a union, and keeps the chosen tool in sight.

function showChosenInput(select) {
  for (const input of select.closest(".member").querySelectorAll(":scope > [data-input]")) {
    input.hidden = input.dataset.input !== select.value;
  }
}

function addItem(button) {
  const template = button.previousElementSibling;
  const number = button.dataset.next++;
  template.insertAdjacentHTML("beforebegin", template.innerHTML.replaceAll(`${button.dataset.add}.#`, `${button.dataset.add}.${number}`));
  template.previousElementSibling.querySelector("textarea, input, select, button").focus();
}

function removeItem(button) {
  const item = button.parentElement;
  item.parentElement.querySelector(":scope > [data-add]").focus();
  item.remove();
}

addEventListener("DOMContentLoaded", () => {
  const chosen = document.querySelector(".menu [aria-current]");
  if (chosen) chosen.parentElement.scrollTop = chosen.offsetTop - chosen.parentElement.clientHeight / 2;
});

addEventListener("change", (event) => event.target.name?.endsWith(":as") && showChosenInput(event.target));

addEventListener("click", ({ target, detail }) => {
  if (target.matches("[data-add]")) addItem(target);
  else if (target.matches("[data-remove]") && detail < 2) removeItem(target);
});
